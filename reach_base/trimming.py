"""Shortens a JSON value to a size, keeping it valid and saying what was left out."""

from collections.abc import Iterator
from typing import Any

from reach_base import exact_json
from reach_base.deadline import checkpoint, paced
from reach_base.problems import field_path

ELLIPSIS = "…"
MAX_NOTES = 10
# With less room than this, a part of a value says nothing useful.
MIN_ROOM = 16

Path = tuple[str | int, ...]


def trim(value: Any, max_bytes: int) -> tuple[Any, list[str]]:
    """The value within `max_bytes` as JSON, and a note for each cut. Numbers are never shortened."""
    if json_size(value) <= max_bytes:
        return value, []
    notes: list[str] = []
    shortened = _shorten(value, max(max_bytes, MIN_ROOM), (), notes)
    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [f"and {len(notes) - MAX_NOTES} more cuts"]
    return shortened, notes


def json_size(value: Any) -> int:
    return len(exact_json.dumps(value))


def _size_up_to(value: Any, room: int) -> int:
    """Its size, or else some size over `room`. Writing a huge part out again at each level above it would be slow."""
    at_least, pending = 0, [value]
    while pending and at_least <= room:
        if isinstance(part := pending.pop(), (str, list, dict)):
            at_least += len(part)
        if isinstance(part, (list, dict)) and at_least <= room:
            pending += part.values() if isinstance(part, dict) else part
    checkpoint(min(at_least, room) // MIN_ROOM)
    return at_least if at_least > room else json_size(value)


def fitting_length(text: str, room: int, ending: str = "") -> int:
    """How many characters of the text, followed by `ending`, stay within `room` as JSON."""
    length = min(len(text), room)
    while (size := json_size(text[:length] + ending)) > room:
        length = min(length - 1, length * room // size)
    return length


def _shorten(value: Any, room: int, path: Path, notes: list[str]) -> Any:
    shortened: Any
    if isinstance(value, str):
        shortened = value[: fitting_length(value[:-1], room, ELLIPSIS)] + ELLIPSIS
        left_out, unit = len(value) - len(shortened) + len(ELLIPSIS), "characters"
    elif isinstance(value, list):
        shortened = list(_first_items(value, room, path, notes))
        left_out, unit = len(value) - len(shortened), "items"
    elif isinstance(value, dict):
        shortened = _fields_that_fit(value, room, path, notes)
        left_out, unit = len(value) - len(shortened), "fields"
    else:
        notes.append(f"{field_path(path) or 'the value'}: a long number left out")
        return ELLIPSIS
    if left_out:
        notes.append(f"{field_path(path) or 'the value'}: {left_out} of {len(value)} {unit} left out")
    return shortened


def _first_items(items: list[Any], room: int, path: Path, notes: list[str]) -> Iterator[Any]:
    """Whole records only, since half of one reads as a whole one; unless not even the first fits."""
    used = len("[")
    for index, item in enumerate(items):
        used += _size_up_to(item, room) + len(",")
        if used > room:
            if index == 0 and room - len("[]") >= MIN_ROOM:
                yield _shorten(item, room - len("[]"), (*path, 0), notes)
            return
        yield item


def _fields_that_fit(fields: dict[str, Any], room: int, path: Path, notes: list[str]) -> dict[str, Any]:
    """Small fields first, so that a total or a status survives the long list beside it."""
    sizes = {name: _size_up_to(value, room) for name, value in paced(fields.items())}
    kept: dict[str, Any] = {}
    room -= len("{")
    for position, name in enumerate(paced(sorted(sizes, key=sizes.__getitem__))):
        overhead = json_size(name) + len(":,")
        fair_share = max(room // (len(fields) - position), min(room, 8 * MIN_ROOM)) - overhead
        if sizes[name] <= fair_share:
            kept[name] = fields[name]
        elif fair_share >= MIN_ROOM:
            kept[name] = _shorten(fields[name], fair_share, (*path, name), notes)
        else:
            continue
        room -= overhead + json_size(kept[name])
    return {name: kept[name] for name in fields if name in kept}
