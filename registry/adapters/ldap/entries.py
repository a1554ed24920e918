"""Collects a search's entries page by page, and says what is missing from them."""

from collections.abc import Iterator
from typing import Any

import ldap
from ldap.controls import SimplePagedResultsControl
from ldap.ldapobject import SimpleLDAPObject

from registry.adapters import payloads
from registry.adapters.base import Config, Reply
from registry.adapters.ldap.search import Search

DEFAULT_MAX_ENTRIES = 1000
# Active Directory gives at most 1,000 a page, and OpenLDAP 500.
DEFAULT_PAGE_SIZE = 500
# Their bytes can be valid text by chance.
_BINARY = {"objectguid", "objectsid", "jpegphoto", "thumbnailphoto", "usercertificate", "tokengroups"}

Attributes = dict[str, list[bytes]]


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
    """Under the endpoint's spelling of each name, since a directory's names have no fixed case."""
    spellings = {name.lower(): name for name in endpoint["attributes"]}
    binary = _BINARY | {name.lower() for name in endpoint.get("binary_attributes", ())}
    values = {}
    for name, raw in attributes.items():
        as_json = payloads.blob if name.lower().partition(";")[0] in binary else payloads.text_or_blob
        values[spellings.get(name.lower(), name)] = [as_json(each) for each in raw]
    return values
