"""How one value is written where only text fits: a path, a query, a header or a form."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from reach_base import exact_json
from registry.adapters.http.endpoint import Placement

_WHERE = {"path": "the path", "query": "the query", "header": "a header", "body": "a form"}
_DELIMITERS = {"comma": ",", "space": " ", "pipe": "|", "tab": "\t"}


class Unfit(Exception):
    """A value cannot go in its place."""


def scalar_text(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return value if isinstance(value, str) else exact_json.number_text(value)


def url_pair(name: str, *texts: str) -> str:
    return f"{quote(name, safe='')}={','.join(quote(text, safe='') for text in texts)}"


def items_of(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def text_of(value: Any, place: str) -> str:
    if value is None or isinstance(value, dict | list):
        lists = ", or a list of those" if place in ("query", "body") else ""
        raise Unfit(f"goes in {_WHERE[place]}, so it must be text, a number, true or false{lists}")
    text = scalar_text(value)
    if not text.isascii() and (problems := exact_json.value_problems(text)):
        raise Unfit(problems[0].message)
    return text


def pieces_of(placement: Placement, value: Any) -> list[str]:
    """The texts that a delimiter will join: one, unless `explode` is off."""
    if placement.explode:
        return [text_of(value, placement.place)]
    items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else items_of(value)
    return [text_of(item, placement.place) for item in items]


def joined(placement: Placement, value: Any) -> str:
    """For places with no way to escape the delimiter."""
    pieces, delimiter = pieces_of(placement, value), _DELIMITERS[placement.delimiter]
    if isinstance(value, list | dict) and any(delimiter in piece for piece in pieces):
        raise Unfit(f"is joined by a {placement.delimiter}, so its items cannot hold one")
    return delimiter.join(pieces)


def fields_of(placement: Placement, value: Any) -> list[tuple[str, str]]:
    """The names and texts of a query's or form's fields."""
    if placement.style == "json":
        return [(placement.name, exact_json.dumps_text(value))]
    if placement.style == "brackets":
        return list(_bracketed(placement.name, value, placement.place))
    if not placement.explode:
        return [(placement.name, joined(placement, value))]
    return [(placement.name, text_of(item, placement.place)) for item in items_of(value)]


def url_pairs(placement: Placement, value: Any) -> list[str]:
    if not placement.explode and placement.delimiter == "comma":
        # A URL can tell a comma within an item, which is escaped, from those between items.
        return [url_pair(placement.name, *pieces_of(placement, value))]
    return [url_pair(name, text) for name, text in fields_of(placement, value)]


def _bracketed(name: str, value: Any, place: str) -> Iterator[tuple[str, str]]:
    if value in ([], {}):
        # It would vanish, and a filter that matches nothing would match everything.
        raise Unfit(f"goes in {_WHERE[place]}, which cannot carry an empty list or object")
    if isinstance(value, dict):
        for key, item in value.items():
            if not key or "[" in key or "]" in key:
                raise Unfit("is sent as name[key], so its keys cannot be empty or hold brackets")
            yield from _bracketed(f"{name}[{text_of(key, place)}]", item, place)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _bracketed(f"{name}[{index if isinstance(item, dict | list) else ''}]", item, place)
    elif value is not None:
        yield name, text_of(value, place)
