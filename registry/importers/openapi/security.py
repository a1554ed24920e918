"""What a description says about logging in."""

from collections import Counter
from collections.abc import Iterable

from registry.adapters.http.endpoint import header_key
from registry.importers.operations import api_key_login, as_list, as_mapping, as_text
from registry.manifests.kinds.base import Document


class Security:
    def __init__(self, document: Document) -> None:
        schemes = document.get("securityDefinitions") or as_mapping(document.get("components")).get("securitySchemes")
        self._schemes = {name: as_mapping(scheme) for name, scheme in as_mapping(schemes).items()}
        self._default = document.get("security")
        self._places = {
            _slot(as_text(scheme.get("name")), as_text(scheme.get("in"))) for scheme in self._schemes.values()
        }

    def covers(self, name: str, place: str) -> bool:
        return _slot(name, place) in self._places

    def login(self, operations: Iterable[Document]) -> Document | None:
        """The scheme that most operations accept. Of equals, a token in a header is the safest."""
        requirements = (one for operation in operations for one in as_list(operation.get("security", self._default)))
        uses = Counter(name for requirement in requirements for name in as_mapping(requirement))
        logins = {name: login for name, scheme in self._schemes.items() if (login := _login(scheme))}
        best = min(logins, key=lambda name: (-uses[name], _rank(logins[name])), default=None)
        return None if best is None else logins[best]


def _slot(name: str, place: str) -> tuple[str, str]:
    return place, header_key(name) if place == "header" else name


def _rank(login: Document) -> int:
    return 2 if login["config"].get("location") == "query" else 1 if login["type"] == "basic" else 0


def _login(scheme: Document) -> Document | None:
    kind = as_text(scheme.get("scheme") or scheme.get("type")).lower()
    if scheme.get("type") == "apiKey":
        sendable = scheme.get("in") in ("header", "query")
        return api_key_login(as_text(scheme.get("name")), scheme["in"]) if sendable else None
    flow = scheme if scheme.get("flow") == "application" else as_mapping(scheme.get("flows")).get("clientCredentials")
    if token_url := as_text(as_mapping(flow).get("tokenUrl")):
        return {"type": "oauth2", "config": {"token_url": token_url}}
    types = {"basic": "basic", "bearer": "bearer", "oauth2": "bearer", "openidconnect": "bearer", "mutualtls": "mtls"}
    return {"type": types[kind], "config": {}} if kind in types else None
