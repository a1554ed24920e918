"""A parsed endpoint: its path template and the placement of each parameter.

Also the rules for header and query names: which are allowed, and which a server would treat as the same.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from reach_base import exact_json
from registry.adapters.base import Config, Params

_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_NOT_HEADER_TEXT = re.compile(r"[^\t\x20-\x7e\xa0-\xff]")
_SET_BY_GATEWAY = re.compile(
    "host|content-length|content-encoding|transfer-encoding|accept-encoding|connection|keep-alive|upgrade"
    "|te|trailer|expect|proxy-.*|idempotency-key|traceparent|tracestate|x-trace-id"
)
# These say who is asking, or change what is asked for.
_NOT_FOR_CALLERS = re.compile(
    "authorization|cookie|content-type|forwarded|x-forwarded-.*|x-real-ip|x-original-ur[il]|x-rewrite-url"
    "|x-http-method|x-http-method-override|x-method-override"
)

PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
_STRAY_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")
_DOT_SEGMENTS = (".", "..")

READ_METHODS = ("GET", "HEAD")
BODY_METHODS = ("POST", "PUT", "PATCH", "QUERY")
FORM_FORMATS = ("form", "multipart")
RAW_FORMATS = ("text", "binary")

_KEPT_ENDPOINTS = 4096
_known: dict[int, tuple[Config, "Endpoint"]] = {}

# Many frameworks let a header or a query field stand in for the request's method.
_METHOD_OVERRIDE = re.compile(r'(?i)"(_method|x[-_](http[-_])?method([-_]override)?)"')


def header_key(name: str) -> str:
    """Normalise a header's name. CGI-style servers read `X_Tenant` as `X-Tenant`."""
    return name.lower().replace("_", "-")


def is_header_name(name: str) -> bool:
    return bool(_TOKEN.fullmatch(name))


def header_name_problem(name: str, *, for_parameter: bool = False) -> str | None:
    if not is_header_name(name):
        return "is not a valid header name"
    if _SET_BY_GATEWAY.fullmatch(header_key(name)):
        return f"cannot set {name}, which Agent-Reach manages itself"
    if for_parameter and _NOT_FOR_CALLERS.fullmatch(header_key(name)):
        return f"cannot set {name}, which is not for a caller to choose"
    return None


def header_value_problem(value: str) -> str | None:
    if _NOT_HEADER_TEXT.search(value):
        return "goes in a header, so it can hold only Latin-1 text with no line breaks or control characters"
    if value != value.strip(" \t"):
        return "goes in a header, so it cannot start or end with a space"
    return None


def shadows_header(name: str, taken: Iterable[str]) -> bool:
    return any(header_key(name) == header_key(other) for other in taken)


def shadows_field(name: str, taken: Iterable[str]) -> bool:
    """Whether a server might take this query or form field for one of those that are `taken`.

    Some frameworks ignore case, read `a.b` as `a_b`, or let `key[]` replace `key`.
    """
    for other in taken:
        shorter, longer = sorted((_field_key(name), _field_key(other)), key=len)
        if longer == shorter or longer.startswith(f"{shorter}["):
            return True
    return False


def _field_key(name: str) -> str:
    return name.strip().lower().replace(".", "_").replace(" ", "_")


def encode_literal(text: str) -> str:
    """Escape what a URL cannot hold, leaving its structure and its escapes as they are."""
    return quote(text, safe="/%:@!$&'()*+,;=?")


def request_target(url: str) -> str:
    parts = urlsplit(url)
    return encode_literal(parts.path or "/") + (f"?{encode_literal(parts.query)}" if parts.query else "")


class PathTemplate:
    """A path with placeholders, such as `/orders/{order_id}`. No value can leave its segment."""

    def __init__(self, path: str) -> None:
        # Each segment is a list in which literal text and placeholders take turns.
        self._segments = [PLACEHOLDER.split(segment) for segment in path.split("/")]
        for pieces in self._segments:
            pieces[::2] = map(encode_literal, pieces[::2])
        self.placeholders = list(dict.fromkeys(PLACEHOLDER.findall(path)))

    def fill(self, values: Mapping[str, list[str]]) -> tuple[str, list[str]]:
        """Return the filled path, and the placeholders whose values would make it lead somewhere else."""
        segments, unsafe = [], []
        for pieces in self._segments:
            filled = pieces.copy()
            filled[1::2] = [",".join(quote(text, safe="") for text in values[name]) for name in pieces[1::2]]
            segments.append("".join(filled))
            if len(pieces) > 1 and _meaning(segments[-1]) in ("", *_DOT_SEGMENTS):
                unsafe += pieces[1::2]
        return "/".join(segments), unsafe


path_template = lru_cache(maxsize=4096)(PathTemplate)


def template_problems(path: str) -> Iterator[str]:
    literal = PLACEHOLDER.sub("x", path)
    if not path.startswith("/") or path.startswith("//"):
        yield "must start with one /, as it is added to the service's base_url"
    if "?" in literal or "#" in literal:
        yield "must not contain ? or #; put fixed values in `query`, and map parameters in `params`"
    if "{" in literal or "}" in literal:
        yield "has a brace that is not part of a {placeholder}"
    if not literal.isprintable() or "\\" in literal:
        yield "must not contain backslashes or control characters"
    if _STRAY_PERCENT.search(literal):
        yield "has a % that starts no escape; write %25"
    if any(_meaning(segment) in _DOT_SEGMENTS for segment in literal.split("/")):
        yield "must not contain . or .. segments"


def _meaning(segment: str) -> str:
    # Servlet containers drop what follows a semicolon before they resolve dots.
    return unquote(segment.partition(";")[0])


class Placement(NamedTuple):
    """Where a parameter goes, and how it is written there."""

    place: str
    name: str
    explode: bool = True
    delimiter: str = "comma"
    style: str = "plain"

    @property
    def slot(self) -> tuple[str, str]:
        """A key that is equal for two placements that the service could not tell apart."""
        if self.place == "header":
            return self.place, header_key(self.name)
        return "body" if self.place == "file" else self.place, self.name


class Endpoint:
    """An endpoint's config with its defaults applied."""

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
        self.body_required: bool | None = config.get("body_required")
        self.file_types: list[str] = config.get("file_types", [])
        self.without_files: Endpoint | None = None
        if self.body_format == "json_or_multipart":
            self.body_format, self.without_files = "multipart", Endpoint({**config, "body_format": "json"})
        # The parameter that fills each placeholder.
        self.path_params = {name: name for name in self.path.placeholders}
        self.path_params |= {to.name: param for param, to in self.mapped.items() if to.place == "path"}
        self._owners = {placement.slot: param for param, placement in self.mapped.items()}

    @classmethod
    def of(cls, config: Config) -> "Endpoint":
        """Parse a config that no longer changes, such as a registered route's, and cache the result."""
        if not (known := _known.get(id(config))):
            if len(_known) >= _KEPT_ENDPOINTS:
                _known.clear()
            # Keeping the config keeps its id from being used again.
            known = _known[id(config)] = config, cls(config)
        return known[1]

    def for_params(self, params: Params) -> "Endpoint":
        """Return the endpoint with the body format that this call takes."""
        if not self.without_files:
            return self
        files = (params.get(param) for param, to in self.mapped.items() if to.place == "file")
        return self.without_files if all(file in (None, []) for file in files) else self

    def placement(self, param: str) -> Placement:
        if param in self.mapped:
            return self.mapped[param]
        if self.path_params.get(param) == param:
            return Placement("path", param)
        return Placement("query" if self.method in (*READ_METHODS, "DELETE") else "body", param)

    def placement_problem(self, param: str, placement: Placement) -> str | None:
        """Say why a parameter may not be sent there, whatever its value."""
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


def overrides_method(endpoint: Config) -> bool:
    return bool(_METHOD_OVERRIDE.search(exact_json.dumps_text(endpoint)))


def is_method_override(header: str) -> bool:
    return bool(_METHOD_OVERRIDE.fullmatch(f'"{header}"'))


def path_steps(path: str) -> list[str]:
    """Split a path into segments, ignoring case, escapes, extra slashes and `;` parameters."""
    steps = (step.partition(";")[0] for step in re.split(r"[/\\]", unquote(path).lower()))
    return [step for step in steps if step not in ("", ".")]
