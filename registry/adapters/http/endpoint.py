"""An endpoint's config with its defaults applied: where each parameter goes."""

from typing import NamedTuple

from registry.adapters.base import Config
from registry.adapters.http.names import header_key, header_name_problem, shadows_field, shadows_header
from registry.adapters.http.paths import path_template

READ_METHODS = ("GET", "HEAD")
FORM_FORMATS = ("form", "multipart")
RAW_FORMATS = ("text", "binary")

_KEPT_ENDPOINTS = 4096
_known: dict[int, tuple[Config, "Endpoint"]] = {}


class Placement(NamedTuple):
    place: str
    name: str
    explode: bool = True
    delimiter: str = "comma"
    style: str = "plain"

    @property
    def slot(self) -> tuple[str, str]:
        """Equal for two placements that the service could not tell apart."""
        if self.place == "header":
            return self.place, header_key(self.name)
        return "body" if self.place == "file" else self.place, self.name


class Endpoint:
    def __init__(self, config: Config) -> None:
        self.method: str = config.get("method", "GET")
        self.path = path_template(config["path"])
        self.query: Config = config.get("query", {})
        self.headers: Config = config.get("headers", {})
        self.reply: str = config.get("reply", "auto")
        self.mapped = {
            param: Placement(rule["in"], **{"name": param} | {name: rule[name] for name in rule.keys() - {"in"}})
            for param, rule in config.get("params", {}).items()
        }
        self.places = {placement.place for placement in self.mapped.values()}
        self.body_format: str = config.get("body_format", "multipart" if "file" in self.places else "json")
        # The parameter that fills each placeholder.
        self.path_params = {name: name for name in self.path.placeholders}
        self.path_params |= {to.name: param for param, to in self.mapped.items() if to.place == "path"}
        self._owners = {placement.slot: param for param, placement in self.mapped.items()}

    @classmethod
    def of(cls, config: Config) -> "Endpoint":
        """Worked out once for a config that no longer changes, as a registered route's."""
        if not (known := _known.get(id(config))):
            if len(_known) >= _KEPT_ENDPOINTS:
                _known.clear()
            # Keeping the config keeps its id from being used again.
            known = _known[id(config)] = config, cls(config)
        return known[1]

    def placement(self, param: str) -> Placement:
        if param in self.mapped:
            return self.mapped[param]
        if self.path_params.get(param) == param:
            return Placement("path", param)
        return Placement("query" if self.method in (*READ_METHODS, "DELETE") else "body", param)

    def placement_problem(self, param: str, placement: Placement) -> str | None:
        """Why a parameter may not go there, whatever its value."""
        if (owner := self._owners.get(placement.slot, param)) != param:
            return f"would be sent in the same place as '{owner}'"
        if placement.place in ("body", "file") and "whole_body" in self.places:
            return "has no place in the request, as another parameter is the whole body"
        if placement.place == "body" and self.body_format in RAW_FORMATS:
            return f"has no place in the request, as a {self.body_format} body has no fields"
        if self.shadows(placement, self.query, self.headers):
            return "would replace a value that the endpoint fixes"
        return header_name_problem(placement.name, for_parameter=True) if placement.place == "header" else None

    def shadows(self, placement: Placement, query: Config, headers: Config) -> bool:
        if placement.place == "header":
            return shadows_header(placement.name, headers)
        # Many frameworks merge a form's fields with the query's.
        in_form = placement.place in ("body", "file") and self.body_format in FORM_FORMATS
        return (in_form or placement.place == "query") and shadows_field(placement.name, query)
