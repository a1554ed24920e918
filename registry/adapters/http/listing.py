"""Reads from a response's headers and body whether a list goes on, and which parameters would fetch the rest."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

from reach_base.event_loop import will_take
from registry.adapters import lists
from registry.adapters.base import Attempt, Config, More
from registry.adapters.http.endpoint import Endpoint
from registry.adapters.lists import NO_SIGNS, Path, Signs, whole_number

# httpx's parser cuts a URL at a semicolon, and takes `rel="next last"` for one word.
_LINK = re.compile(r'<([^<>]*)>((?:[^,"<]|"[^"]*")*)')
_RELATION = re.compile(r'(?i);\s*rel\s*=\s*(?:"([^"]*)"|([^\s;]+))')
_CHARACTERS_A_STEP = 20
# As PostgREST and Dojo's stores write it. A range of bytes is no range of items.
_RANGE = re.compile(r"(?i)(?:(?!bytes)[a-z]+[ =])?(\d{1,18})-\d+/(\d{1,18})")
_HEADERS = {
    "total": (
        *("x-total-count", "x-total", "total-count", "x-totalcount", "x-wp-total"),
        *("x-pagination-total-count", "x-pagination-total"),
    ),
    "pages": ("x-total-pages", "x-pagecount", "x-wp-totalpages", "x-pagination-page-count"),
    "page": ("x-page", "x-pagination-current-page"),
    "size": ("x-per-page", "x-perpage", "x-pagination-per-page"),
    "flag": ("x-hasmore", "x-has-more"),
    "next_page": ("x-next-page",),
    "cursor": ("x-next-cursor", "x-next-page-token", "x-continuation-token"),
}
_TELLING = frozenset(("link", "content-range", *(name for names in _HEADERS.values() for name in names)))


def links_in(headers: Mapping[str, str]) -> dict[str, str]:
    """Give the first URL of each relation in the Link header."""
    links: dict[str, str] = {}
    will_take(len(header := headers.get("link", "")) // _CHARACTERS_A_STEP)
    for url, attributes in _LINK.findall(header):
        if relation := _RELATION.search(attributes):
            for name in (relation[1] or relation[2] or "").lower().split():
                links.setdefault(name, url)
    return links


def header_signs(headers: Mapping[str, str]) -> Signs:
    if _TELLING.isdisjoint(headers):
        return NO_SIGNS
    said = {meaning: headers[name] for meaning, names in _HEADERS.items() for name in names if name in headers}
    numbers: dict[str, Any] = {name: whole_number(said.get(name)) for name in ("total", "pages", "page", "size")}
    if span := _RANGE.fullmatch(headers.get("content-range", "")):
        numbers |= {"offset": int(span[1]), "total": int(span[2])}
    links = links_in(headers)
    link, mark = links.get("next"), said.get("next_page") or said.get("cursor") or None
    more = {"true": True, "false": False}.get(said.get("flag", "").lower())
    if more is None and (link or mark or "next_page" in said or links.keys() & {"first", "prev", "previous"}):
        more = bool(link or mark)
    role = "page" if said.get("next_page") else "cursor"
    return Signs(more, link=link and link.encode("latin-1").decode(errors="replace"), mark=mark, role=role, **numbers)


@dataclass(frozen=True)
class Page:
    """One reply, seen as a part of a list."""

    signs: Signs
    items: list[Any]
    # The values that it was asked for with, by the service's names for them.
    sent: Config
    offered: Mapping[str, Config]

    @property
    def has_more(self) -> bool | None:
        return lists.has_more(self.signs, len(self.items), self.sent, self.offered)


class Listing:
    """Translates between the service's names for paging values and the parameters of one call."""

    def __init__(self, endpoint: Endpoint, attempt: Attempt) -> None:
        self._endpoint, self._attempt = endpoint, attempt

    @cached_property
    def given(self) -> Config:
        """What the caller gave, by the service's names."""
        return {self._endpoint.placement(param).name: value for param, value in self._attempt.params.items()}

    @cached_property
    def offered(self) -> dict[str, Config]:
        """The schema of each value that a caller may give, by the service's name for it."""
        schemas = lists.parameters_of(self._attempt.input_schema)
        return {name: schemas[param] for name, param in self._params.items()}

    @cached_property
    def _params(self) -> dict[str, str]:
        placed = ((self._endpoint.placement(each), each) for each in lists.parameters_of(self._attempt.input_schema))
        return {placement.name: param for placement, param in placed if placement.place in ("query", "body")}

    def page(self, target: str, headers: Mapping[str, str], value: Any, path: Path | None) -> Page:
        """Read the signs of a reply whose list is at `path`."""
        sent = {**self.given, **dict(parse_qsl(target.partition("?")[2]))}
        in_headers = header_signs(headers)
        paged = in_headers is not NO_SIGNS or any(
            lists.parameter_for(role, [*sent, *self.offered]) for role in ("page", "offset", "cursor")
        )
        signs, items = in_headers.over(lists.signs_in(value, path, paged=paged)), lists.items_at(value, path) or []
        signs = signs if (signs.total or 0) >= len(items) else replace(signs, total=None)
        return Page(signs, items, sent, self.offered)

    def more_in(self, target: str, headers: Mapping[str, str], value: Any) -> More | None:
        """Say what the service has beyond a reply that was read alone."""
        path = lists.list_path(value)
        if _TELLING.isdisjoint(headers) and not (path and lists.paging_fields(value, path)):
            return None
        if isinstance(value, dict) and "id" in value:
            return None  # What comes next after a record is another record.
        page = self.page(target, headers, value, path)
        # Items that cannot be counted, as in CSV, go on only if the service says so.
        goes_on = page.signs.more if path is None else page.has_more
        return self.more(page) if goes_on else None

    def more(self, page: Page, values: Config | None = None) -> More:
        """Describe what follows a page. `values` ask for it, if that is known better than from the page's signs."""
        if values is None:
            values = lists.next_values(page.signs, page.items, page.sent, self.offered)
        params = lists.as_params(values, self.offered)
        return More(page.signs.total, params and {self._params[name]: value for name, value in params.items()})
