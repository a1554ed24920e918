"""`${step.field}` references in JSON values. A template is parsed once, so what fills it is never read as one."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from reach_base import exact_json
from reach_base.problems import InvalidInput, Problem, field_path, printable

_PIECE = re.compile(r"\$\$\{|\$\{([^}]*)\}|\$\{")
_STEP = re.compile(r"""\.([\w-]+)|\[([0-9]{1,9})\]|\["([^"]*)"\]|\['([^']*)'\]""")
_REFERENCE = re.compile(rf"([\w-]+)((?:{_STEP.pattern})*)")
_FORM = "write one as ${step.items[0].sku}, and $${ for the characters themselves"

# What a reference to something that is not there gives. A field with this value is left out.
ABSENT: Any = object()


class NotText(Exception):
    """A reference inside a text gave something that has no spelling. The message is the reference."""


@dataclass(frozen=True)
class Reference:
    source: str
    root: str
    path: tuple[str | int, ...]
    # Where it stands in its template.
    place: tuple[str | int, ...]

    @property
    def text(self) -> str:
        return printable(self.source)

    def follow(self, value: Any) -> Any:
        for step in self.path:
            if isinstance(value, dict) and isinstance(step, str):
                value = value.get(step, ABSENT)
            elif isinstance(value, list) and re.fullmatch("[0-9]{1,9}", str(step)) and int(step) < len(value):
                value = value[int(step)]
            else:
                return ABSENT
        return value


@dataclass(frozen=True)
class _Text:
    pieces: tuple[str | Reference, ...]


class Template:
    """A JSON value with references in it, though not in its keys. A malformed one raises `InvalidInput`."""

    def __init__(self, value: Any) -> None:
        self.source = value
        self.references: list[Reference] = []
        self._parsed = self._parse(value, ())
        self.is_reference = isinstance(self._parsed, Reference)

    def fill(self, value_of: Callable[[Reference], Any]) -> Any:
        """Replace each reference with its value. One that is a whole value keeps its type. Raises `NotText`."""
        return _filled(self._parsed, value_of)

    def _parse(self, value: Any, place: tuple[str | int, ...]) -> Any:
        if isinstance(value, dict):
            return {key: self._parse(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._parse(item, (*place, index)) for index, item in enumerate(value)]
        if not isinstance(value, str) or "${" not in value:
            return value
        pieces = tuple(filter(None, _pieces(value, place)))
        self.references += [piece for piece in pieces if isinstance(piece, Reference)]
        return pieces[0] if len(pieces) == 1 else _Text(pieces)


def _pieces(text: str, place: tuple[str | int, ...]) -> Iterator[str | Reference]:
    done = 0
    for match in _PIECE.finditer(text):
        yield text[done : match.start()]
        done = match.end()
        if match[0] == "$${":
            yield "${"
        elif parts := _REFERENCE.fullmatch((match[1] or "").strip()):
            steps = (
                int(step[2]) if step[2] else step[1] or step[3] or step[4] or "" for step in _STEP.finditer(parts[2])
            )
            yield Reference(match[0], parts[1], tuple(steps), place)
        else:
            raise InvalidInput(Problem(field_path(place), f"'{printable(match[0])}' is not a reference; {_FORM}"))
    yield text[done:]


def _filled(part: Any, value_of: Callable[[Reference], Any]) -> Any:
    if isinstance(part, Reference):
        return value_of(part)
    if isinstance(part, _Text):
        return "".join(piece if isinstance(piece, str) else _spelt(piece, value_of(piece)) for piece in part.pieces)
    if isinstance(part, dict):
        return {key: value for key, item in part.items() if (value := _filled(item, value_of)) is not ABSENT}
    if isinstance(part, list):
        return [value for item in part if (value := _filled(item, value_of)) is not ABSENT]
    return part


def _spelt(reference: Reference, value: Any) -> str:
    if value is None or value is ABSENT or isinstance(value, dict | list):
        raise NotText(reference.text)
    return exact_json.as_text(value)
