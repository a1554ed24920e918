"""Finds the list in a reply, and reads the usual signs by which a service says that it has more of it.

Two mistakes must both be avoided: taking one page for the whole list, and taking an order's total for a count of items.
Names are compared in lower case, by their letters and digits alone.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qs

from reach_base.deadline import paced
from reach_base.schemas.parts import declared_types
from registry.adapters.base import Attempt, Config, More

Path = tuple[str, ...]

# What services call their paging parameters, the plainest first.
PARAMETERS = {
    "page": ("page", "pagenumber", "pageno", "pagenum", "pageindex", "currentpage"),
    "offset": ("offset", "skip", "startat", "pageoffset", "skipcount"),
    "cursor": (
        *("cursor", "pagetoken", "nextpagetoken", "nexttoken", "nextcursor", "continuationtoken", "paginationtoken"),
        *("startcursor", "pagecursor", "pageafter", "skiptoken", "continue", "marker", "startingafter", "after"),
    ),
    "size": (
        *("perpage", "pagesize", "limit", "pagelimit", "maxresults", "maxpagesize", "maxresultcount", "pagelen"),
        *("top", "take", "first", "size", "count"),
    ),
}
# As in GraphQL's repository.issues.nodes, under `data`.
MAX_DEPTH = 4
# An object with more fields than this is a record, or has data for keys.
MAX_FIELDS = 40
MAX_CURSOR_LENGTH = 4096

# How many items services put on a page when they are asked for no number, or for too many.
_USUAL_SIZES = (10, 20, 25, 30, 50, 100, 200, 250, 500, 1000)

_LIST_NAMES = ("items", "data", "results", "records", "rows", "value", "values", "list", "entries", "nodes", "edges")
_OTHER_LISTS = {"errors", "warnings", "messages", "links", "link", "included", "facets", "schemas", "columns", "sort"}
_PAYLOADS = ("data", "result", "response", "embedded", "structured", "hits", "d")
_HOLDERS = {
    *("meta", "metadata", "responsemetadata", "info", "resultinfo"),
    *("pagination", "paging", "page", "pageinfo", "links", "cursors"),
}
_ENVELOPE = {
    *("ok", "success", "status", "code", "errcode", "msg", "errmsg", "message", "object", "kind", "took", "time"),
    *("requestid", "traceid", "timestamp", "previous", "prev", "truncated", "incompleteresults"),
}
_FIELDS = {
    "total": (
        *("totalcount", "totalentries", "totalitems", "totalresults", "totalrecords", "totalrows", "totalelements"),
        *("totalhits", "odatacount", "numfound"),
    ),
    # These may as well be money, bytes, or the length of this page.
    "vague_total": ("total", "count", "totalsize"),
    "flag": ("hasmore", "hasnext", "hasnextpage", "more", "morerecords", "istruncated"),
    "last": ("islast", "islastpage", "last"),
    "next": (
        *("next", "nexturl", "nextlink", "nextpageurl", "nextpageuri", "nextpagelink", "odatanextlink"),
        *("nextrecordsurl", "nextcursor", "nextpagetoken", "nexttoken", "nextmarker", "continue", "nextpage"),
        *("nextoffset", "nextpageoffset"),
    ),
    # A last page may have these too, so they count only beside a flag.
    "end_cursor": ("endcursor", "cursor", "after", "pagetoken", "continuationtoken", "nextcontinuationtoken"),
    "pages": ("totalpages", "pagecount", "lastpage", "pages"),
    "page": PARAMETERS["page"],
    "offset": PARAMETERS["offset"],
    "size": ("perpage", "pagesize", "limit", "maxresults", "pagelen"),
}
_MEANINGS = {name: meaning for meaning, names in _FIELDS.items() for name in names}
_ABOUT_A_LIST = {*_MEANINGS, *_HOLDERS, *_ENVELOPE, *_OTHER_LISTS}
_POSITIONS = {name for role in ("page", "offset", "cursor") for name in PARAMETERS[role]}
_AMOUNT = re.compile("price|amount|cost|total|quantity|qty")
_ID = re.compile(r"(^|[_-])(?i:id)$|[a-z]I[Dd]$")
_LINK = re.compile(r"https?://|[/?]\S*=|/\S+/\S+/")
_WHOLE = re.compile("0|[1-9][0-9]{0,17}")


def plain(name: str) -> str:
    return _plain(name[:64])


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def parameter_for(role: str, names: Iterable[str]) -> str | None:
    """Pick the parameter that has this role in paging: page, offset, cursor or size."""
    by_plain = {plain(name): name for name in names}
    return next((by_plain[name] for name in PARAMETERS[role] if name in by_plain), None)


def whole_number(value: Any) -> int | None:
    """Read a count or a position, which headers, queries and some bodies give as text."""
    if type(value) is int:
        return value if value >= 0 else None
    return int(value) if isinstance(value, str) and _WHOLE.fullmatch(value) else None


def list_path(value: Any, depth: int = MAX_DEPTH) -> Path | None:
    """Say where a reply has its one list. A record's own lists, such as an order's items, do not count."""
    if isinstance(value, list):
        return ()
    if not (isinstance(value, dict) and depth) or "id" in value or len(value) > MAX_FIELDS:
        return None
    lists = {plain(name): name for name, item in value.items() if isinstance(item, list)}
    objects = {plain(name): name for name, item in value.items() if isinstance(item, dict)}
    if "structured" not in objects and (own := lists.keys() - _OTHER_LISTS):
        name = own.pop() if len(own) == 1 else next((name for name in _LIST_NAMES if name in own), None)
        return None if name is None else (lists[name],)
    own = objects.keys() - _HOLDERS
    name = own.pop() if len(own) == 1 else next((name for name in _PAYLOADS if name in own), None)
    if name is None or (below := list_path(value[objects[name]], depth - 1)) is None:
        return None
    return objects[name], *below


def items_at(value: Any, path: Path | None) -> list[Any] | None:
    for name in path or ():
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, list) else None


def paging_fields(value: Any, path: Path) -> dict[str, tuple[Path, Any]]:
    """Find the fields around a list that are about its pages. For each meaning: the field's path and its value."""
    found: dict[str, tuple[Path, Any]] = {}
    for depth, step in enumerate(path):
        if not isinstance(value, dict) or len(value) > MAX_FIELDS:
            break
        for meaning, at, item in _fields_in(value, path[:depth], MAX_DEPTH):
            # Of `next_page` and `next_page_url`, either may be the one that is filled.
            if meaning not in found or found[meaning][1] in (None, ""):
                found[meaning] = at, item
        value = value.get(step)
    return found


def _fields_in(fields: dict[str, Any], path: Path, depth: int) -> Iterator[tuple[str, Path, Any]]:
    for key, item in fields.items():
        name, at = plain(key), (*path, key)
        if isinstance(item, dict):
            if name in ("next", "nextpage"):
                inner = next((each for each in ("href", "url", "uri", "link", "after") if each in item), None)
                yield from [("next", (*at, inner), item[inner])] if inner else ()
            elif name in _HOLDERS and depth and len(item) <= MAX_FIELDS:
                yield from _fields_in(item, at, depth - 1)
        elif isinstance(item, list):
            for link in item[:MAX_FIELDS] if name in ("link", "links") else ():
                if isinstance(link, dict) and link.get("rel", link.get("relation")) == "next":
                    yield "next", at, link.get("href", link.get("url"))
        elif name in _MEANINGS:
            yield _MEANINGS[name], at, item


@dataclass(frozen=True)
class Signs:
    """What a reply says about the rest of its list. None is where it says nothing."""

    # Whether more follows, if it says so outright or by giving a next page or none.
    more: bool | None = None
    total: int | None = None
    link: str | None = None
    # The next page's cursor, number or offset, and which of those three it is.
    mark: str | int | None = None
    role: str = "cursor"
    # Where this page is.
    page: int | None = None
    pages: int | None = None
    offset: int | None = None
    size: int | None = None

    def over(self, other: "Signs") -> "Signs":
        """These signs, with the other's where these say nothing."""
        said = {name: value for name, value in vars(self).items() if value is not None}
        said["role"] = other.role if self.mark is None else self.role
        return replace(other, **said)


NO_SIGNS = Signs()


def signs_in(value: Any, path: Path | None, *, paged: bool = False) -> Signs:
    """Read the signs in a reply's body. `paged` says that the request is known to be for a list with pages."""
    if not (path and (found := paging_fields(value, path))):
        return NO_SIGNS
    said = {meaning: item for meaning, (_, item) in found.items()}
    others = _other_fields(value, path)
    if others and not paged:
        # In a record, such as a wizard's, a bare `next` or `last` is about something else.
        said = {name: item for name, item in said.items() if not _is_vague(found[name][0], item)}
    numbers: dict[str, Any] = {name: whole_number(said.get(name)) for name in ("page", "pages", "offset", "size")}
    last = said.get("last")
    more = flag if isinstance(flag := said.get("flag"), bool) else not last if isinstance(last, bool) else None
    mark, role = said.get("next", said.get("end_cursor") if more else None), "cursor"
    if "next" in said:
        name = plain(found["next"][0][-1])
        role = "page" if name == "nextpage" else "offset" if name.endswith("offset") else "cursor"
        # Some services end with 0 or -1.
        ended = mark in (None, "", 0, "0", -1)
        more, mark = not ended if more is None else more, None if ended else mark
    mark = mark if type(mark) in (str, int) and mark != "" else None
    link = mark if isinstance(mark, str) and _LINK.match(mark) else None
    paged = paged or any(sign is not None for sign in (more, numbers["page"], numbers["offset"]))
    total = _total(said, items_at(value, path) or [], others, paged)
    return Signs(more, total, link, None if link else mark, role, **numbers)


def _other_fields(value: Any, path: Path) -> list[str]:
    """List the fields beside a list that are not about it, nor about the request."""
    for step in path[:-1]:
        value = value.get(step) if isinstance(value, dict) else None
    return [
        name
        for name in (value if isinstance(value, dict) else ())
        if name != path[-1] and plain(name) not in _ABOUT_A_LIST
    ]


def _is_vague(at: Path, item: Any) -> bool:
    return (
        len(at) == 1 and plain(at[0]) in ("next", "more", "last") and not (isinstance(item, str) and _LINK.match(item))
    )


def _total(said: dict[str, Any], items: list[Any], others: list[str], paged: bool) -> int | None:
    """Give the count of all items, unless the total may be a record's own, or add up the items as a cart's does."""
    vague = "total" not in said
    total = whole_number(said.get("vague_total" if vague else "total"))
    if total is None or total < len(items) or (vague and total == len(items)):
        return None
    if not paged and any(vague or _ID.search(name) for name in others):
        return None
    first = items[0] if items and isinstance(items[0], dict) and len(items[0]) <= MAX_FIELDS else {}
    for name in (name for name, item in first.items() if type(item) in (int, Decimal) and not _ID.search(name)):
        is_amount = bool(_AMOUNT.search(plain(name)))
        if is_amount and vague and not paged:
            return None
        if total > len(items) and (not paged or (is_amount and vague)):
            values = (item.get(name) for item in paced(items) if isinstance(item, dict))
            if sum(each for each in values if type(each) is int) == total:
                return None
    return total


def has_more(signs: Signs, count: int, sent: Mapping[str, Any], offered: Mapping[str, Config]) -> bool | None:
    """Whether anything follows a page of `count` items that was asked for with `sent`. None if it cannot be told."""
    if signs.more is not None:
        return signs.more
    page, offset = (_position(role, signs, sent) for role in ("page", "offset"))
    if not count:
        # A service that is asked for no items still tells its total.
        return bool(signs.total and not offset and not page) if signs.total is not None else None
    if signs.total is None:
        return max(page, 1) < signs.pages if page is not None and signs.pages is not None else None
    if offset is not None:
        return offset + count < signs.total
    if page:
        first = first_page(_schema_for("page", offered))
        pages_before = (page - 1, page) if first is None else (page - first,)
        sizes = _sizes_if_short(signs, count, sent, offered)
        is_last = any(pages * size + count == signs.total for pages in pages_before for size in sizes)
        return not (is_last or (pages_before[0] + 1) * count >= signs.total or 0 < (signs.pages or 0) <= page)
    return None if sent.get(parameter_for("cursor", sent) or "") else count < signs.total


def _sizes_if_short(signs: Signs, count: int, sent: Mapping[str, Any], offered: Mapping[str, Config]) -> list[int]:
    """Give the sizes that a full page may have, or none if this page may be a full one.

    In doubt it is: a needless `more` costs one call, and a missing one loses the rest of the list.
    """
    if size := _position("size", signs, sent) or whole_number(_schema_for("size", offered).get("default")):
        may_be_capped = signs.size is None and count in _USUAL_SIZES
        return [size] if count < size and not may_be_capped else []
    # A parameter that is not known by its name may have set the size.
    asked = (whole_number(value) for name, value in sent.items() if not is_count(name))
    is_round = count % 4 == 0 or count % 5 == 0
    return [] if is_round or count in asked else [size for size in _USUAL_SIZES if count < size]


def _schema_for(role: str, offered: Mapping[str, Config]) -> Config:
    return offered.get(parameter_for(role, offered) or "", {})


def _position(role: str, signs: Signs, sent: Mapping[str, Any]) -> int | None:
    """Give a page's number, offset or size: what the reply says, or else what was asked for."""
    said: int | None = getattr(signs, role)
    return whole_number(sent.get(parameter_for(role, sent) or "")) if said is None else said


def first_page(schema: Config) -> int | None:
    """Give the number of the first page, if the page parameter's schema shows whether it is 0 or 1."""
    if (default := whole_number(schema.get("default"))) in (0, 1):
        return default
    words = str(schema.get("description", ""))
    if stated := re.search(
        r"(?i)\b(0|1|zero|one)[- ](?:based|indexed)|(?:start\w* (?:at|from|with)|从) ?([01])(?!\d)", words
    ):
        return int((stated[1] or stated[2]).lower() in ("1", "one"))
    return 1 if schema.get("minimum") == 1 else None


def next_values(signs: Signs, items: list[Any], sent: Mapping[str, Any], offered: Mapping[str, Config]) -> Config:
    """Work out which of the `offered` parameters to set for the next page. Empty if none would lead there."""
    if signs.link and (linked := linked_values(signs.link, sent, offered)):
        return linked
    if signs.mark is not None:
        name = parameter_for(signs.role, offered) or (signs.role == "page" and parameter_for("cursor", offered))
        return {name: signs.mark} if name else {}
    cursor = parameter_for("cursor", offered)
    if cursor and plain(cursor) == "startingafter" and items and isinstance(items[-1], dict) and "id" in items[-1]:
        return {cursor: items[-1]["id"]}
    if signs.link or (cursor and cursor in sent):
        return {}
    if (name := parameter_for("offset", offered)) and items and not parameter_for("page", sent):
        return {name: (_position("offset", signs, sent) or 0) + len(items)}
    if name := parameter_for("page", offered):
        known = (whole_number(sent.get(name)), signs.page, first_page(offered[name]))
        return next(({name: page + 1} for page in known if page is not None), {})
    return {}


def linked_values(link: str, sent: Mapping[str, Any], offered: Mapping[str, Config]) -> Config:
    """Give the values by which a link's query asks for another page than `sent` did, if all of them are offered."""
    query = parse_qs(link[: 2 * MAX_CURSOR_LENGTH].partition("#")[0].partition("?")[2])
    changed = {
        name: values for name, values in query.items() if values != [sent.get(name)] and values != sent.get(name)
    }
    # Beside its position, a link may spell out every default.
    needed = {name: values for name, values in query.items() if plain(name) in _POSITIONS}
    if needed.keys().isdisjoint(changed):
        needed = {name: values for name, values in changed.items() if plain(name) not in PARAMETERS["size"]}
    usable = all(name in offered and len(values) == 1 for name, values in needed.items())
    return {name: values[0] for name, values in needed.items()} if usable else {}


def as_params(values: Config, offered: Mapping[str, Config]) -> dict[str, Any] | None:
    """Give the values in the types that their parameters take, or None unless every one fits."""
    params = {name: _typed(name, value, offered[name]) if name in offered else None for name, value in values.items()}
    return params if params and None not in params.values() else None


def _typed(name: str, value: Any, schema: Config) -> str | int | None:
    if type(value) not in (str, int) or len(text := str(value)) > MAX_CURSOR_LENGTH:
        return None
    types = {
        kind
        for choice in (schema, *schema.get("anyOf", ()))
        if isinstance(choice, dict)
        for kind in declared_types(choice)
    }
    number = value if isinstance(value, int) else whole_number(value)
    if number is not None and (types & {"integer", "number"} or (not types and (is_count(name) or number is value))):
        return number
    return text if not types or "string" in types else None


def is_count(name: str) -> bool:
    """Whether a parameter of this name only counts pages or items, so that its number tells nothing about a record."""
    return plain(name) in (*PARAMETERS["page"], *PARAMETERS["offset"])


def parameters_of(input_schema: Config) -> dict[str, Config]:
    return {name: each if isinstance(each, dict) else {} for name, each in input_schema.get("properties", {}).items()}


def more_in(value: Any, attempt: Attempt) -> More | None:
    """Say what a reply's body tells of further items, for a protocol that sends parameters under their own names."""
    path = list_path(value)
    if (signs := signs_in(value, path)) is NO_SIGNS:
        return None
    items, offered = items_at(value, path) or [], parameters_of(attempt.input_schema)
    if not has_more(signs, len(items), attempt.params, offered):
        return None
    return More(signs.total, as_params(next_values(signs, items, attempt.params, offered), offered))
