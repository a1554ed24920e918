"""A search as an endpoint describes it. Values are escaped, and only ever stand for values."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import ldap
from ldap.dn import escape_dn_chars, is_dn
from ldap.filter import escape_filter_chars

from reach_base.problems import Problem
from registry.adapters import placeholders
from registry.adapters.base import Config

SCOPES = {"subtree": ldap.SCOPE_SUBTREE, "one": ldap.SCOPE_ONELEVEL, "base": ldap.SCOPE_BASE}
EVERYTHING = "(objectClass=*)"
# slapd hangs up on an anonymous request of over 256 KB, and escaping can triple a value.
MAX_VALUE_BYTES = 4000

_ASSERTION = re.compile(r"\([\w.;:-]+[~<>]?=(?:[^()\\\x00]|\\[0-9A-Fa-f]{2})*\)", re.ASCII)
_COMBINATION = re.compile(r"\((?:[&|](?:\s*\x00)+|!\s*\x00)\s*\)")
_IN_FILTER_VALUE = re.compile(r"\([^()=]+=[^()]*\Z")
_IN_DN_VALUE = re.compile(r"=(?:[^,+\\]|\\.)*\Z")


@dataclass(frozen=True)
class Search:
    base: str
    scope: int
    filter: str

    @classmethod
    def of(cls, endpoint: Config, params: Mapping[str, Any]) -> "Search":
        """Raises `InvalidInput`."""
        base, filter_ = endpoint["base"], endpoint.get("filter", EVERYTHING).strip()
        placeholders.refuse_unused(params, placeholders.names_in(base, filter_))
        values = {name: str(value).upper() if isinstance(value, bool) else value for name, value in params.items()}
        return cls(
            placeholders.fill(base, values, lambda name, text: escape_dn_chars(_checked(name, text))),
            SCOPES[endpoint.get("scope", "subtree")],
            placeholders.fill(filter_, values, lambda name, text: escape_filter_chars(_checked(name, text))),
        )


def endpoint_problems(endpoint: Config, input_schema: Config) -> Iterator[Problem]:
    templates = {"base": endpoint["base"], "filter": endpoint.get("filter", EVERYTHING)}
    used = {field: placeholders.names_in(template) for field, template in templates.items()}
    yield from placeholders.declaration_problems(used, input_schema)
    for field, in_value in (("base", _IN_DN_VALUE), ("filter", _IN_FILTER_VALUE)):
        for name, lead in placeholders.leads(templates[field]):
            if not in_value.search(lead):
                yield Problem(field, f"may have {{{name}}} only as a value, after an equals sign")
    sample = Search.of(endpoint, dict.fromkeys(used["base"] + used["filter"], "x"))
    if not is_dn(sample.base):
        yield Problem("base", "must be a distinguished name, such as ou=people,dc=example,dc=com")
    if not _is_filter(sample.filter):
        yield Problem("filter", "must be a filter in parentheses, such as (&(objectClass=person)(uid={login}))")


def _checked(name: str, text: str) -> str:
    if not text.strip():
        # `(mail={prefix}*)` would then match everyone.
        raise placeholders.unfit(name, "cannot be empty")
    if len(text.encode()) > MAX_VALUE_BYTES:
        raise placeholders.unfit(name, f"is over {MAX_VALUE_BYTES:,} bytes")
    return text


def _is_filter(text: str) -> bool:
    """libldap parses a filter only when connected. Here each valid part shrinks to a NUL, until one is left."""
    text, found = _ASSERTION.subn("\x00", text)
    while found:
        text, found = _COMBINATION.subn("\x00", text)
    return text == "\x00"
