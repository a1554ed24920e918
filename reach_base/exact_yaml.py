"""YAML as the JSON values people mean by it: `no`, dates and `007` stay text, and numbers stay exact."""

import re
from collections.abc import Iterator
from decimal import Decimal, DecimalException
from typing import Any

import yaml

from reach_base.exact_json import MAX_DIGITS, number_text
from reach_base.problems import INVISIBLE, ZERO_WIDTH, InvalidInput, Problem, character_name, invalid, printable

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

# To YAML these characters are letters, so each of the following silently means something else than it appears to.
_HIDDEN = f"([{INVISIBLE}])"
_AS_SYNTAX = re.compile(rf"""^[ -]*+(?:(?:[\w$./{{}}-]+|"[^"]*"|'[^']*'):)?{_HIDDEN}""")
_AROUND_KEY = re.compile(rf"^{_HIDDEN}|{_HIDDEN}$")
_BEFORE_SYNTAX = re.compile(rf"""^{_HIDDEN}\s*["'\[{{|>&*]|^\S*?{_HIDDEN}# """)
_INSIDE_NAME = re.compile(rf"^[!-~]+([{ZERO_WIDTH}])[!-~{ZERO_WIDTH}]*[!-~]$")
# Suspect only near a syntax error. The full-width colon is what a Chinese keyboard types.
_NEAR_SYNTAX = re.compile(rf"""(?:: |[\]}}"']){_HIDDEN}|^[ -]*+[A-Za-z_]+(：)""")
# How far above a syntax error its cause is looked for.
_LINES_ABOVE = 10


def load_all(data: bytes) -> list[Any]:
    """Every document of a file. Raises `InvalidInput`, naming the line but never quoting it."""
    try:
        return _Builder(data).documents()
    except yaml.MarkedYAMLError as error:
        cause = "; ".join(filter(None, (error.context, error.problem)))
        if re.search(rb"(?m)^```", data) and "cannot start any token" in cause:
            cause = "remove the Markdown fence (```) around it"
        elif "cannot start any token" in cause:
            cause = "indent with spaces, not tabs, and put text that starts with @, ` or % in quotes"
        problem = Problem(_place(error.problem_mark), f"is not valid YAML: {cause}")
        raise InvalidInput(*_invisible_causes(data, error.problem_mark), problem) from None
    except yaml.reader.ReaderError as error:
        cause = f"is not UTF-8 text, or holds a control character (byte {error.position})"
        raise invalid(cause) from None


def dump(value: Any, width: int = 110) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=width)


class _Builder:
    """Builds values from parser events, because the library's composer has no bound on depth or aliases."""

    def __init__(self, data: bytes) -> None:
        self._events: Iterator[Any] = yaml.parse(data, Loader=yaml.CSafeLoader)
        self._last_key_line = -1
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
        starts_line = event.start_mark.line != self._last_key_line
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event, starts_line=starts_line)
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
        items: list[Any] = []
        before = None
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            # `[100,200]` is two numbers, but nobody means two by `[5,000]`.
            if _continues_number(before, event) and re.match("0[0-9]{2}", event.value):
                raise _error(event.start_mark, "has a comma inside a number; leave it out, or put a space after it")
            items.append(self._value(before := event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        before: Any = None
        name = ""
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            self._last_key_line = key.end_mark.line
            if not isinstance(key, yaml.ScalarEvent):
                raise _error(key.start_mark, "has a key that is not text; put text such as {id} in quotes")
            self._values += len(key.value) // CHARACTERS_A_VALUE
            if not (key.style or key.value.isascii()):
                _refuse_invisible(key, key.value, _AS_SYNTAX, _AROUND_KEY, _INSIDE_NAME)
            value = self._value(event := next(self._events), depth)
            if value is None and name in own and _continues_number(before, key):
                # To YAML, `{maximum: 5,000}` is a 5 and a key `000`. Read it as the text that it is outside braces.
                own[name] = key.value = f"{before.value},{key.value}"
                before = key
                continue
            before, name = event, key.value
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


def _continues_number(before: Any, event: Any) -> bool:
    """Whether two unquoted numbers have only a comma between them."""
    if not all(isinstance(each, yaml.ScalarEvent) and not each.style for each in (before, event)):
        return False
    adjacent = event.start_mark.index == before.end_mark.index + 1 and len(before.value) < MAX_DIGITS
    return adjacent and bool(re.fullmatch(r"[-+]?[1-9][0-9.,]*,[0-9.]+|0,[0-9]{1,2}", f"{before.value},{event.value}"))


def _scalar(event: Any, *, starts_line: bool) -> Any:
    text = event.value
    if event.style or event.tag:
        return text
    if not text.isascii():
        _refuse_invisible(event, text, _BEFORE_SYNTAX, *([_AS_SYNTAX] if starts_line else []))
        text = text.strip(INVISIBLE + " \n")
        _refuse_invisible(event, text, _INSIDE_NAME)
    if not _NUMBER.fullmatch(text):
        return _CONSTANTS.get(text, text)
    try:
        return int(text) if text.lstrip("+-").isdigit() else Decimal(text)
    except (ValueError, DecimalException):
        raise _error(event.start_mark, f"holds a number of more than {MAX_DIGITS} digits") from None


def _refuse_invisible(event: Any, text: str, *patterns: re.Pattern[str]) -> None:
    for found in filter(None, (pattern.search(text) for pattern in patterns)):
        raise InvalidInput(_invisible(found, event.start_mark.line, event.start_mark.column))


def _invisible_causes(data: bytes, mark: Any) -> list[Problem]:
    """The nearest invisible character that stands where a space belongs. YAML notices it only lines later."""
    lines = data.decode("utf-8-sig", "replace").splitlines()[: mark.line + 1] if mark else []
    for number, line in reversed(list(enumerate(lines))[-_LINES_ABOVE:]):
        if found := _AS_SYNTAX.search(line) or _NEAR_SYNTAX.search(line):
            return [_invisible(found, number, 0)]
    return []


def _invisible(found: re.Match[str], line: int, column: int) -> Problem:
    group = found.lastindex or 0
    advice = "type it again in plain characters, or put the text in quotes if it is meant"
    place = f"line {line + 1}, column {column + found.start(group) + 1}"
    return Problem(place, f"has {character_name(found[group])}; {advice}")


def _place(mark: Any) -> str:
    return f"line {mark.line + 1}, column {mark.column + 1}" if mark else ""


def _error(mark: Any, message: str) -> InvalidInput:
    return InvalidInput(Problem(_place(mark), message))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Unquoted, an invisible character would be taken for a slip when the text is read again.
        has_invisible = "\n" not in text and re.search(_HIDDEN, text)
        # The library would leave `1e3` bare, and fold away the rarer kinds of line break.
        needs_quotes = _NUMBER.fullmatch(text) or re.search("[\x85\u2028\u2029]", text) or has_invisible
        style = '"' if needs_quotes else "|" if "\n" in text else None
        return self.represent_scalar(_TAG + "str", text, style)

    def represent_decimal(self, number: Decimal) -> yaml.ScalarNode:
        text = number_text(number)
        return self.represent_scalar(_TAG + ("float" if "." in text else "int"), text)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(Decimal, _Dumper.represent_decimal)
