"""Finds the `:name` parameters of a statement and puts a driver's placeholders in their place.

SQLAlchemy's `text()` cannot do this: it takes `' :x'` for a parameter, and misses the one in `:id::int`.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from registry.adapters.base import Params
from registry.adapters.placeholders import invalid_field, items_of

_OPENING = re.compile(r"""--|/\*|(?<![\w$])(?:[Ee]'|\$(?:[^\W\d]\w*)?\$)|['"`]""")
# A doubled quote needs no rule of its own: it reads as two neighbouring literals.
_REST_OF = {
    "--": re.compile(r"[^\n]*"),
    "E'": re.compile(r"(?:[^'\\]|\\.|'')*+'", re.DOTALL),
    **{quote: re.compile(f"[^{quote}]*{quote}") for quote in "'\"`"},
}
_COMMENT_MARK = re.compile(r"/\*|\*/")
_NAME = r"[^\W\d]\w*+"
_BIND = re.compile(
    rf"(?P<membership>\b(?:NOT\s+)?IN)\s*(?::(?P<bare>{_NAME})|\(\s*:(?P<bracketed>{_NAME})\s*\))"
    rf"|(?<![\w:]):(?P<single>{_NAME})(?=(?P<null_test>\s+IS\s+(?:NOT\s+)?NULL\b)?)",
    re.IGNORECASE,
)
# Where a statement or a nested one begins. Functions and join hints of the same names do not count.
_CHANGE = re.compile(
    r"(?:^|[();])\s*(?:INSERT|UPDATE|UPSERT|DELETE|MERGE|TRUNCATE|CREATE|ALTER|DROP)\s++(?!\(|JOIN\b|UNION\b)",
    re.IGNORECASE,
)
_QUERY = re.compile(r"[\s(]*+(?:SELECT|WITH|VALUES|TABLE|SHOW)\b", re.IGNORECASE)
# What a read-only transaction refuses in a query: storing its rows, locking them, or moving a sequence.
_QUERY_THAT_WRITES = re.compile(
    r"\b(?:INTO|UPDATE|DELETE|(?:FOR|IN)\s+(?:KEY\s+)?SHARE|NEXTVAL|SETVAL|NEXT\s+VALUE)\b", re.IGNORECASE
)
_NUMBERED_PLACEHOLDER = re.compile(r"(?<![\w$])[$?]\d")


@dataclass(frozen=True)
class Bind:
    name: str
    # `IN` or `NOT IN` where the parameter is that operator's list, which then gets a placeholder an item.
    membership: str | None = None
    null_test: bool = False


# Takes a value, and its position if it is an item of an IN list; gives the SQL that stands for it.
Placeholder = Callable[[Bind, Any, int | None], str]


@dataclass(frozen=True)
class Statement:
    parts: tuple[str | Bind, ...]
    # Whether its text shows that it changes something. What a function or a procedure does cannot be seen.
    visibly_writes: bool = False
    # Whether it is a query that shows no sign of writing.
    only_selects: bool = False

    @property
    def binds(self) -> list[Bind]:
        return [part for part in self.parts if isinstance(part, Bind)]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(bind.name for bind in self.binds))

    def render(self, params: Params, place: Placeholder, empty_lists: Mapping[str, str]) -> str:
        """Write the SQL for a driver. `empty_lists` says how to write `IN` and `NOT IN` over no items."""

        def spell(bind: Bind) -> str:
            value = params.get(bind.name)
            if not bind.membership:
                return place(bind, value, None)
            places = [place(bind, item, index) for index, item in enumerate(items_of(value))]
            return f"{bind.membership} ({', '.join(places)})" if places else empty_lists[bind.membership]

        return "".join(part if isinstance(part, str) else spell(part) for part in self.parts)


@lru_cache(maxsize=4096)
def parse(text: str) -> Statement:
    """Split a statement into its text and its parameters. Raises `InvalidInput`."""
    if "\x00" in text:
        # A driver would run only what comes before it.
        raise invalid_field("statement", "contains a NUL character")
    code = _code_only(text)
    if not code.replace(";", "").strip():
        raise invalid_field("statement", "holds no SQL")
    if _NUMBERED_PLACEHOLDER.search(code):
        raise invalid_field("statement", "has a numbered placeholder; write parameters as :name")
    parts: list[str | Bind] = []
    position = 0
    for found in _BIND.finditer(code):
        membership = found["membership"] and " ".join(found["membership"].upper().split())
        name = found["bare"] or found["bracketed"] or found["single"]
        parts += [text[position : found.start()], Bind(name, membership, bool(found["null_test"]))]
        position = found.end()
    writes = bool(_CHANGE.search(code))
    selects = bool(_QUERY.match(code)) and not (writes or _QUERY_THAT_WRITES.search(code))
    return Statement((*parts, text[position:]), visibly_writes=writes, only_selects=selects)


def _code_only(text: str) -> str:
    """A copy of the same length with comments and quoted text blanked out."""
    pieces = []
    position = 0
    while opening := _OPENING.search(text, position):
        end = _end_of(opening[0], text, opening.end())
        if end is None:
            line = text.count("\n", 0, opening.start()) + 1
            raise invalid_field("statement", f"never closes the {opening[0]} on line {line}")
        filler = " " if opening[0] in ("--", "/*") else "'"
        pieces += [text[position : opening.start()], filler * (end - opening.start())]
        position = end
    return "".join(pieces) + text[position:]


def _end_of(opening: str, text: str, start: int) -> int | None:
    if opening == "/*":
        depth = 1
        for mark in _COMMENT_MARK.finditer(text, start):
            depth += 1 if mark[0] == "/*" else -1
            if not depth:
                return mark.end()
        return None
    if opening.startswith("$"):
        closing = text.find(opening, start)
        return closing + len(opening) if closing >= 0 else None
    rest = _REST_OF[opening.upper()].match(text, start)
    return rest.end() if rest else None
