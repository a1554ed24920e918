"""The settings of the LDAP adapter, and their checks."""

from collections.abc import Iterable, Iterator
from functools import partial

from ldap.dn import is_dn

from reach_base.problems import Problem
from reach_base.schemas import object_schema
from registry.adapters import placeholders, servers
from registry.adapters.base import Config, Params
from registry.adapters.fields import CA_CERT, choice, list_of, positive, switch, text
from registry.adapters.ldap import search

PORTS = {"ldap": 389, "ldaps": 636}

_NAME = {"type": "string", "pattern": r"^([A-Za-z0-9][A-Za-z0-9.;=*-]*|[*+])$"}
_count = partial(positive, maximum=1_000_000)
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
    "attributes": list_of("Attributes", "Those to return, or * for all.", _NAME, minItems=1),
    "scope": choice("Scope", "All below the base, one level, or the base alone.", *search.SCOPES, default="subtree"),
    "binary_attributes": list_of("Binary attributes", "Always returned as base64.", _NAME),
    "max_entries": _count("Entry limit", "The reply says when more matched.", default=search.DEFAULT_MAX_ENTRIES),
    "page_size": _count("Page size", "How many entries to ask for at a time.", default=search.DEFAULT_PAGE_SIZE),
}
_BIND_NAME = text("Bind name", "A distinguished name, or user@domain for Active Directory. The secret is its password.")


class LdapSettings(servers.ServerSettings):
    name = "ldap"
    description = "A search of an LDAP directory"
    service_schema = object_schema(_SERVICE, "url")
    endpoint_schema = object_schema(_ENDPOINT, "base", "attributes")
    credential_schemas = {"basic": object_schema({"username": _BIND_NAME}, "username")}

    @classmethod
    def addresses(cls, config: Config) -> list[str]:
        # Switching TLS off shows the password to the network, so it must be given again.
        return [str(servers.Server.at(config["url"], PORTS)) + ("" if config.get("starttls", True) else " in clear")]

    @classmethod
    def server(cls, config: Config) -> str:
        return servers.Server.at(config["url"], PORTS).authority

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "read"

    @classmethod
    def check_service(cls, config: Config) -> Iterator[Problem]:
        if problems := placeholders.problems_of(servers.Server.at, config["url"], PORTS):
            yield from problems
        elif servers.Server.at(config["url"], PORTS).path.strip("/"):
            yield Problem("url", "must name only the server; the base belongs in each capability")
        yield from servers.ca_cert_problems(config)

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        templates = {"base": endpoint["base"], "filter": endpoint.get("filter", search.EVERYTHING)}
        used = {field: placeholders.names_in(template) for field, template in templates.items()}
        yield from placeholders.declaration_problems(used, input_schema)
        for field, in_value in (("base", search.IN_DN_VALUE), ("filter", search.IN_FILTER_VALUE)):
            for name, prefix in placeholders.prefixes(templates[field]):
                if not in_value.search(prefix):
                    yield Problem(field, f"may have {{{name}}} only as a value, after an equals sign")
        sample = search.Search.of(endpoint, dict.fromkeys(used["base"] + used["filter"], "x"))
        if not is_dn(sample.base):
            yield Problem("base", "must be a distinguished name, such as ou=people,dc=example,dc=com")
        if not search.is_filter(sample.filter):
            yield Problem("filter", "must be a filter in parentheses, such as (&(objectClass=person)(uid={login}))")

    @classmethod
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        return placeholders.problems_of(search.Search.of, endpoint, params)
