"""The settings of the LDAP adapter, and their checks."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from reach_base.problems import Problem
from reach_base.schemas import object_schema
from registry.adapters import placeholders
from registry.adapters.base import Config
from registry.adapters.fields import CA_CERT, choice, integer, switch, text
from registry.adapters.ldap import connection, search
from registry.adapters.servers import Server, ServerSettings, ca_cert_problems

_NAMES = {"type": "array", "items": {"type": "string", "pattern": r"^([A-Za-z0-9][A-Za-z0-9.;=*-]*|[*+])$"}}
_COUNT = {"minimum": 1, "maximum": 1_000_000}
_SERVICE = {
    "url": text("Directory URL", "ldaps://host or ldap://host, with a port if it is not the usual one."),
    "starttls": switch(
        "Require StartTLS", "For ldap://. When off, the password and the entries travel in clear.", default=True
    ),
    "ca_cert": CA_CERT,
}
_ENDPOINT = {
    "base": text("Base", "Where the search starts, such as ou=people,dc=example,dc=com."),
    "filter": text("Filter", "With parameters in braces, such as (uid={login}).", default=search.EVERYTHING),
    "attributes": _NAMES | {"title": "Attributes", "description": "Those to return, or * for all.", "minItems": 1},
    "scope": choice("Scope", "All below the base, one level, or the base alone.", *search.SCOPES, default="subtree"),
    "binary_attributes": _NAMES | {"title": "Binary attributes", "description": "Always returned as base64."},
    "max_entries": integer(
        "Entry limit", "The reply says when more matched.", default=search.DEFAULT_MAX_ENTRIES, **_COUNT
    ),
    "page_size": integer(
        "Page size", "How many entries to ask for at a time.", default=search.DEFAULT_PAGE_SIZE, **_COUNT
    ),
}
_BIND_NAME = text("Bind name", "A distinguished name, or user@domain for Active Directory. The secret is its password.")


class LdapSettings(ServerSettings):
    name = "ldap"
    description = "A search of an LDAP directory"
    service_schema = object_schema(_SERVICE, "url")
    endpoint_schema = object_schema(_ENDPOINT, "base", "attributes")
    credential_schemas = {"basic": object_schema({"username": _BIND_NAME}, "username")}

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        # Switching TLS off shows the password to the network, so it must be given again.
        return [str(Server.at(config["url"], connection.PORTS)) + ("" if config.get("starttls", True) else " in clear")]

    @classmethod
    def server(cls, config: Config) -> str:
        return Server.at(config["url"], connection.PORTS).authority

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "read"

    @classmethod
    def check_service(cls, config: Config) -> Iterator[Problem]:
        if problems := placeholders.problems_of(Server.at, config["url"], connection.PORTS):
            yield from problems
        elif Server.at(config["url"], connection.PORTS).path.strip("/"):
            yield Problem("url", "must name only the server; the base belongs in each capability")
        yield from ca_cert_problems(config)

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        return list(search.endpoint_problems(endpoint, input_schema))

    @classmethod
    def check_params(cls, endpoint: Config, params: Mapping[str, Any]) -> Iterable[Problem]:
        return placeholders.problems_of(search.Search.of, endpoint, params)
