"""Builds a search from an endpoint and escaped parameters, and collects its entries page by page."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ldap
from ldap.controls import SimplePagedResultsControl
from ldap.dn import escape_dn_chars
from ldap.filter import escape_filter_chars
from ldap.ldapobject import SimpleLDAPObject

from registry.adapters import payloads, placeholders
from registry.adapters.base import Config, Params, Reply

SCOPES = {"subtree": ldap.SCOPE_SUBTREE, "one": ldap.SCOPE_ONELEVEL, "base": ldap.SCOPE_BASE}
EVERYTHING = "(objectClass=*)"
# slapd hangs up on an anonymous request of over 256 KB, and escaping can triple a value.
MAX_VALUE_BYTES = 4000

_ASSERTION = re.compile(r"\([\w.;:-]+[~<>]?=(?:[^()\\\x00]|\\[0-9A-Fa-f]{2})*\)", re.ASCII)
_COMBINATION = re.compile(r"\((?:[&|](?:\s*\x00)+|!\s*\x00)\s*\)")
IN_FILTER_VALUE = re.compile(r"\([^()=]+=[^()]*\Z")
IN_DN_VALUE = re.compile(r"=(?:[^,+\\]|\\.)*\Z")

DEFAULT_MAX_ENTRIES = 1000
# Active Directory gives at most 1,000 a page, and OpenLDAP 500.
DEFAULT_PAGE_SIZE = 500
# Their bytes can be valid text by chance.
_BINARY = {"objectguid", "objectsid", "jpegphoto", "thumbnailphoto", "usercertificate", "tokengroups"}

Attributes = dict[str, list[bytes]]


@dataclass(frozen=True)
class Search:
    base: str
    scope: int
    filter: str

    @classmethod
    def of(cls, endpoint: Config, params: Params) -> "Search":
        """Fill the parameters into the base and the filter. Raises `InvalidInput`."""
        base, filter_ = endpoint["base"], endpoint.get("filter", EVERYTHING).strip()
        placeholders.refuse_unused(params, placeholders.names_in(base, filter_))
        values = {name: str(value).upper() if isinstance(value, bool) else value for name, value in params.items()}
        return cls(
            placeholders.fill(base, values, lambda name, text: escape_dn_chars(_checked(name, text))),
            SCOPES[endpoint.get("scope", "subtree")],
            placeholders.fill(filter_, values, lambda name, text: escape_filter_chars(_checked(name, text))),
        )


def _checked(name: str, text: str) -> str:
    if not text.strip():
        # `(mail={prefix}*)` would then match everyone.
        raise placeholders.invalid_field(name, "cannot be empty")
    if len(text.encode()) > MAX_VALUE_BYTES:
        raise placeholders.invalid_field(name, f"is over {MAX_VALUE_BYTES:,} bytes")
    return text


def is_filter(text: str) -> bool:
    """Check a filter's syntax offline: each valid part shrinks to a NUL, until only one is left."""
    text, found = _ASSERTION.subn("\x00", text)
    while found:
        text, found = _COMBINATION.subn("\x00", text)
    return text == "\x00"


def collect(directory: SimpleLDAPObject, search: Search, endpoint: Config) -> Reply:
    most = int(endpoint.get("max_entries", DEFAULT_MAX_ENTRIES))
    page_size = min(int(endpoint.get("page_size", DEFAULT_PAGE_SIZE)), most + 1)
    entries: list[dict[str, Any]] = []
    notes = []
    try:
        for name, attributes in _found(directory, search, endpoint["attributes"], page_size):
            if name is None:
                notes.append("referrals to other servers were not followed")
            elif len(entries) == most:
                notes.append(f"more entries matched than the limit of {most:,}")
                break
            else:
                entries.append({"dn": name, **_values(attributes, endpoint)})
                notes += [f"the directory gave only a range of {key}" for key in attributes if ";range=" in key]
    except (ldap.SIZELIMIT_EXCEEDED, ldap.ADMINLIMIT_EXCEEDED):
        if not entries:
            raise
        notes.append(f"the directory stopped at its own limit, after {len(entries):,} entries")
    return Reply(entries, "; ".join(dict.fromkeys(notes)) or None)


def _found(
    directory: SimpleLDAPObject, search: Search, wanted: list[str], page_size: int
) -> Iterator[tuple[str | None, Attributes]]:
    # Not critical, so a server without paging answers all at once.
    page = SimplePagedResultsControl(criticality=False, size=page_size, cookie=b"")
    while True:
        request = directory.search_ext(search.base, search.scope, search.filter, wanted, serverctrls=[page])
        kind = None
        while kind != ldap.RES_SEARCH_RESULT:
            kind, found, _, controls = directory.result3(request, all=0)
            yield from found
        page.cookie = next((each.cookie for each in controls if each.controlType == page.controlType), b"")
        if not page.cookie:
            return


def _values(attributes: Attributes, endpoint: Config) -> dict[str, list[Any]]:
    """Convert an entry's attributes to JSON, spelling each name as the endpoint does, since LDAP ignores case."""
    spellings = {name.lower(): name for name in endpoint["attributes"]}
    binary = _BINARY | {name.lower() for name in endpoint.get("binary_attributes", ())}
    values = {}
    for name, raw in attributes.items():
        as_json = payloads.blob if name.lower().partition(";")[0] in binary else payloads.text_or_blob
        values[spellings.get(name.lower(), name)] = [as_json(each) for each in raw]
    return values
