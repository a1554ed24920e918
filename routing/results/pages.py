"""Divides what trimming left out of a result into pages, each a run of items, fields or characters from one place.

A gap is one place where something was left out. A position is the number of a gap, then the index of a child at each
level below it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from reach_base.trimming import ELLIPSIS, Path, fitting_length, json_size

Position = tuple[int, ...]
START: Position = (0, 0)


class NoSuchPage(Exception):
    pass


@dataclass(frozen=True)
class Page:
    value: Any
    path: Path
    # For a list or text: where in it this page starts, and its whole length.
    offset: int | None
    total: int | None
    next: Position | None


@dataclass(frozen=True)
class _Gap:
    path: Path
    value: Any
    # How many of its items or characters were shown.
    shown: int = 0


def page_at(whole: Any, shown: Any, position: Position, max_bytes: int) -> Page:
    """Return the page at a position. `shown` is what `trim` made of `whole`. Raises `NoSuchPage`."""
    gaps = list(_gaps(whole, shown, ()))
    if len(position) < len(START) or position[0] >= len(gaps):
        raise NoSuchPage
    gap = gaps[position[0]]
    indexes = [gap.shown + position[1], *position[2:]]
    path, parts = gap.path, [gap.value]
    for index in indexes[:-1]:
        path, parts = _into(path, parts, index)
    if indexes[-1] >= max(_length(parts[-1]), 1):
        raise NoSuchPage
    # A child that is too large for a page is paged itself.
    while (run := _run(parts[-1], indexes[-1], max_bytes)) is None:
        path, parts = _into(path, parts, indexes[-1])
        indexes.append(0)
    value, part = run[0], parts[-1]
    offset, total = (indexes[-1], len(part)) if isinstance(part, list | str) else (None, None)
    indexes[-1] += _length(value)
    while indexes and indexes[-1] >= _length(parts[len(indexes) - 1]):
        indexes.pop()
        if indexes:
            indexes[-1] += 1
    if indexes:
        return Page(value, path, offset, total, (position[0], indexes[0] - gap.shown, *indexes[1:]))
    return Page(value, path, offset, total, (position[0] + 1, 0) if position[0] + 1 < len(gaps) else None)


def _gaps(whole: Any, shown: Any, path: Path) -> Iterator[_Gap]:
    if whole == shown:
        return
    if isinstance(whole, dict):
        for name in shown:
            yield from _gaps(whole[name], shown[name], (*path, name))
        if missing := {name: value for name, value in whole.items() if name not in shown}:
            yield _Gap(path, missing)
    elif isinstance(whole, list):
        if shown:
            yield from _gaps(whole[0], shown[0], (*path, 0))
        if len(shown) < len(whole):
            yield _Gap(path, whole, len(shown))
    else:
        yield _Gap(path, whole, len(shown) - len(ELLIPSIS))


def _length(value: Any) -> int:
    return len(value) if isinstance(value, dict | list | str) else 0


def _into(path: Path, parts: list[Any], index: int) -> tuple[Path, list[Any]]:
    """Step into a child of the last part, and return the longer path and list of parts."""
    part = parts[-1]
    if not isinstance(part, dict | list) or index >= len(part):
        raise NoSuchPage
    step = index if isinstance(part, list) else next(islice(part, index, None))
    return (*path, step), [*parts, part[step]]


def _run(part: Any, start: int, max_bytes: int) -> tuple[Any] | None:
    """Return as much as fits from `start` on, or None if not even one child does. A number is never divided."""
    if not _length(part):
        return (part,)
    if isinstance(part, str):
        text = part[start : start + max_bytes]
        return (text[: fitting_length(text, max_bytes)],)
    children, used = [], len("[")
    for child in islice(part.items() if isinstance(part, dict) else part, start, None):
        # A pair is written as `[name,value]`, which is two brackets longer than the field.
        used += json_size(child) + len(",") - (len("[]") if isinstance(part, dict) else 0)
        if used > max_bytes:
            break
        children.append(child)
    return (type(part)(children),) if children else None
