"""A result's shape in one short line, from which a model can write a `select`."""

import re
from itertools import chain, islice
from typing import Any

from reach_base import exact_json
from reach_base.trimming import ELLIPSIS

MAX_LENGTH = 700
MAX_DEPTH = 5
# The fields of a list's items are taken from this many of them, and an object's from this many of its own.
SAMPLE = 10
MAX_FIELDS = 80

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_MAX_NAME_LENGTH = 60


class _TooLong(Exception):
    pass


def outline(value: Any) -> str:
    """Such as `{total, items: [121 x {id, user: {id, name}, tags: [value]}]}`, as deep as fits. It shows no values."""
    if not isinstance(value, dict | list):
        return f"a string of {len(value)} characters" if isinstance(value, str) else "a single value"
    # For each depth, first with all the fields of the objects there, and then with only their first few.
    attempts = [(depth, fields) for depth in range(MAX_DEPTH, 1, -1) for fields in (MAX_FIELDS, 4)]
    for depth, last_fields in [*attempts, *((1, fields) for fields in (MAX_FIELDS, 40, 20, 8, 1))]:
        try:
            return _Writer(last_fields).of([value], depth)
        except _TooLong:
            continue
    return ELLIPSIS


class _Writer:
    def __init__(self, last_fields: int) -> None:
        self._last_fields = last_fields
        self._room = MAX_LENGTH

    def of(self, values: list[Any], depth: int, in_list: bool = False) -> str:
        """Describe the values that stand at one place, down to `depth` objects. Blank if they are all plain."""
        if objects := [each for each in values if isinstance(each, dict)]:
            return self._of_objects(objects, depth, in_list)
        if not (lists := [each for each in values if isinstance(each, list)]):
            return ""
        count = "" if in_list else f"{len(lists[0])} x "
        self._use(f"[{count}value]")
        inner = self.of(list(islice(chain.from_iterable(lists), SAMPLE)), depth, in_list=True)
        return f"[{count}{inner or 'value'}]" if any(lists) else "[]"

    def _of_objects(self, objects: list[dict[str, Any]], depth: int, in_list: bool) -> str:
        if not depth:
            return self._use(f"{{{ELLIPSIS}}}")
        most = self._last_fields if depth == 1 else MAX_FIELDS
        names = list(dict.fromkeys(name for each in objects for name in islice(each, most + 1)))
        fields = []
        for name in names[:most]:
            spelt = self._use(_spelt(name) + ", ").removesuffix(", ")
            inner = self.of([each[name] for each in objects if name in each], depth - 1, in_list)
            fields.append(spelt + self._use(": ") + inner if inner else spelt)
        return f"{{{', '.join([*fields, self._use(ELLIPSIS)] if len(names) > most else fields)}}}"

    def _use(self, text: str) -> str:
        self._room -= len(text)
        if self._room < 0:
            raise _TooLong
        return text


def _spelt(name: str) -> str:
    """A name as an expression has to write it."""
    name = name if len(name) <= _MAX_NAME_LENGTH else name[:_MAX_NAME_LENGTH] + ELLIPSIS
    return name if _IDENTIFIER.fullmatch(name) else exact_json.dumps_text(name)
