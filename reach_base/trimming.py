"""Shortens a JSON value to a size, keeping it valid and saying what was left out."""

from collections.abc import Iterator
from typing import Any

from reach_base import exact_json
from reach_base.deadline import checkpoint, paced
from reach_base.problems import field_path

ELLIPSIS = "…"
MAX_NOTES = 10
# In fewer bytes than this, a part of a value says nothing useful.
MIN_BYTES = 16

Path = tuple[str | int, ...]


def trim(value: Any, max_bytes: int) -> tuple[Any, list[str]]:
    """Return the value within `max_bytes` as JSON, and a note for each cut. Numbers are never shortened."""
    if json_size(value) <= max_bytes:
        return value, []
    notes: list[str] = []
    shortened = _shorten(value, max(max_bytes, MIN_BYTES), (), notes)
    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [f"and {len(notes) - MAX_NOTES} more cuts"]
    return shortened, notes


def json_size(value: Any) -> int:
    return len(exact_json.dumps(value))


def _size_up_to(value: Any, limit: int) -> int:
    """Return the value's size as JSON, or any size over `limit` if it is larger, without writing a huge one out."""
    at_least, pending = 0, [value]
    while pending and at_least <= limit:
        if isinstance(part := pending.pop(), (str, list, dict)):
            at_least += len(part)
        if isinstance(part, (list, dict)) and at_least <= limit:
            pending += part.values() if isinstance(part, dict) else part
    checkpoint(min(at_least, limit) // MIN_BYTES)
    return at_least if at_least > limit else json_size(value)


def fitting_length(text: str, limit: int, ending: str = "") -> int:
    """How many characters of the text, followed by `ending`, stay within `limit` as JSON."""
    length = min(len(text), limit)
    while (size := json_size(text[:length] + ending)) > limit:
        length = min(length - 1, length * limit // size)
    return length


def _shorten(value: Any, limit: int, path: Path, notes: list[str]) -> Any:
    shortened: Any
    if isinstance(value, str):
        shortened = value[: fitting_length(value[:-1], limit, ELLIPSIS)] + ELLIPSIS
        left_out, unit = len(value) - len(shortened) + len(ELLIPSIS), "characters"
    elif isinstance(value, list):
        shortened = list(_first_items(value, limit, path, notes))
        left_out, unit = len(value) - len(shortened), "items"
    elif isinstance(value, dict):
        shortened = _fields_that_fit(value, limit, path, notes)
        left_out, unit = len(value) - len(shortened), "fields"
    else:
        notes.append(f"{field_path(path) or 'the value'}: a long number left out")
        return ELLIPSIS
    if left_out:
        notes.append(f"{field_path(path) or 'the value'}: {left_out} of {len(value)} {unit} left out")
    return shortened


def _first_items(items: list[Any], limit: int, path: Path, notes: list[str]) -> Iterator[Any]:
    """Yield the items that fit whole, since half a record reads as a whole one. Only the first may be shortened."""
    used = len("[")
    for index, item in enumerate(items):
        used += _size_up_to(item, limit) + len(",")
        if used > limit:
            if index == 0 and limit - len("[]") >= MIN_BYTES:
                yield _shorten(item, limit - len("[]"), (*path, 0), notes)
            return
        yield item


def _fields_that_fit(fields: dict[str, Any], limit: int, path: Path, notes: list[str]) -> dict[str, Any]:
    """Share the bytes among the fields, small ones first, so that a total survives the long list beside it."""
    sizes = {name: _size_up_to(value, limit) for name, value in paced(fields.items())}
    kept: dict[str, Any] = {}
    limit -= len("{")
    for position, name in enumerate(paced(sorted(sizes, key=sizes.__getitem__))):
        overhead = json_size(name) + len(":,")
        fair_share = max(limit // (len(fields) - position), min(limit, 8 * MIN_BYTES)) - overhead
        if sizes[name] <= fair_share:
            kept[name] = fields[name]
        elif fair_share >= MIN_BYTES:
            kept[name] = _shorten(fields[name], fair_share, (*path, name), notes)
        else:
            continue
        limit -= overhead + json_size(kept[name])
    return {name: kept[name] for name in fields if name in kept}
