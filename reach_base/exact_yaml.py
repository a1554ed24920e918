"""YAML as the JSON values people mean by it: `no`, dates and `007` stay text, and numbers stay exact."""

import re
from decimal import Decimal, DecimalException
from typing import Any

import yaml

from reach_base.exact_json import MAX_DIGITS, number_text
from reach_base.problems import InvalidInput, Problem, invalid, printable

MAX_DEPTH = 200
# Aliases may repeat this many values in all, which no honest file does and every alias bomb does.
MAX_ALIASED_VALUES = 1_000_000
# Long text counts as several values, or a few aliases of it could stand for gigabytes.
CHARACTERS_A_VALUE = 32

_CONSTANTS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TAG = "tag:yaml.org,2002:"


def load_all(data: bytes) -> list[Any]:
    """Every document of a file. Raises `InvalidInput`, naming the line but never quoting it."""
    try:
        return _Builder(data).documents()
    except yaml.MarkedYAMLError as error:
        cause = "; ".join(filter(None, (error.context, error.problem)))
        if "cannot start any token" in cause:
            cause = "indent with spaces, not tabs, and put text that starts with @, ` or % in quotes"
        raise _error(error.problem_mark, f"is not valid YAML: {cause}") from None
    except yaml.reader.ReaderError as error:
        cause = f"is not UTF-8 text, or holds a control character (byte {error.position})"
        raise invalid(cause) from None


def dump(value: Any, width: int = 110) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=width)


class _Builder:
    """Builds values from parser events, because the library's composer has no bound on depth or aliases."""

    def __init__(self, data: bytes) -> None:
        self._events = yaml.parse(data, Loader=yaml.CSafeLoader)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self._aliased = 0

    def documents(self) -> list[Any]:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        return [self._value(next(self._events), 0) for _ in starts]

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if depth > MAX_DEPTH:
            raise _error(event.start_mark, f"is nested more than {MAX_DEPTH} levels deep")
        if event.tag not in (None, "!", _TAG + "str", _TAG + "map", _TAG + "seq"):
            raise _error(event.start_mark, "has a YAML tag; put text that starts with '!' in quotes")
        values_before = self._values
        self._values += 1
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
            self._values += len(event.value) // CHARACTERS_A_VALUE
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(depth + 1)
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - values_before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _error(event.start_mark, "uses an alias that is not defined above it, or that contains itself")
        value, size = self._anchors[event.anchor]
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise _error(event.start_mark, f"has aliases that expand to over {MAX_ALIASED_VALUES:,} values")
        return value

    def _sequence(self, depth: int) -> list[Any]:
        items = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise _error(key.start_mark, "has a key that is not text; put text such as {id} in quotes")
            self._values += len(key.value) // CHARACTERS_A_VALUE
            value = self._value(next(self._events), depth)
            if key.value == "<<" and not key.style:
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _error(key.start_mark, "merges something that is not a mapping")
                    merged = source | merged
            elif key.value in own:
                raise _error(key.start_mark, f"gives '{printable(key.value)}' twice")
            else:
                own[key.value] = value
        return merged | own


def _scalar(event: Any) -> Any:
    text = event.value
    if event.style or event.tag:
        return text
    if not _NUMBER.fullmatch(text):
        return _CONSTANTS.get(text, text)
    try:
        return int(text) if text.lstrip("+-").isdigit() else Decimal(text)
    except (ValueError, DecimalException):
        raise _error(event.start_mark, f"holds a number of more than {MAX_DIGITS} digits") from None


def _error(mark: Any, message: str) -> InvalidInput:
    return InvalidInput(Problem(f"line {mark.line + 1}, column {mark.column + 1}" if mark else "", message))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # The library would leave `1e3` bare, and fold away the rarer kinds of line break.
        needs_quotes = _NUMBER.fullmatch(text) or re.search("[\x85\u2028\u2029]", text)
        style = '"' if needs_quotes else "|" if "\n" in text else None
        return self.represent_scalar(_TAG + "str", text, style)

    def represent_decimal(self, number: Decimal) -> yaml.ScalarNode:
        text = number_text(number)
        return self.represent_scalar(_TAG + ("float" if "." in text else "int"), text)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(Decimal, _Dumper.represent_decimal)
