"""Turns a type hint into a shape: a JSON Schema, with the function that reads a JSON value as that type."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from reach_client import exact
from reach_client.exact import Json


@dataclass(frozen=True)
class Shape:
    schema: Json
    # Raises `ValueError`.
    read: Callable[[Any], Any]


def _only(kind: Any, words: str, value: Any) -> Any:
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise ValueError(f"must be {words}")
    return value


def _decimal(value: Any) -> Decimal:
    return Decimal(_only(int | Decimal, "a number", value))


def _integer(value: Any) -> int:
    # The gateway passes no longer number, and 1E+999999999 would take minutes to write out.
    if (number := _decimal(value)).adjusted() > 1000 or number != number.to_integral_value():
        raise ValueError("must be a whole number")
    return int(number)


def _float(value: Any) -> float:
    if not math.isfinite(number := float(_decimal(value))):
        raise ValueError("is too large")
    return number


def _read_at(place: str | int, shape: Shape, value: Any) -> Any:
    try:
        return shape.read(value)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def _either(shapes: list[Shape]) -> Shape:
    def read(value: Any) -> Any:
        # A float comes last, as it alone may lose digits.
        for shape in sorted(shapes, key=lambda shape: shape.read is _float):
            with suppress(ValueError):
                return shape.read(value)
        return shapes[0].read(value)

    return Shape({"anyOf": [shape.schema for shape in shapes]}, read)


def _one_of(choices: Sequence[Any]) -> Shape:
    values = [exact.loads(exact.dumps(choice)) for choice in choices]

    def read(value: Any) -> Any:
        for choice, expected in zip(choices, values, strict=True):
            if value == expected and isinstance(value, bool) == isinstance(expected, bool):
                return choice
        raise ValueError(f"must be one of {exact.dumps(values)}")

    typed = {"type": "string"} if all(isinstance(value, str) for value in values) else {}
    return Shape(typed | {"enum": values}, read)


def _many(item: Shape, make: Callable[[Any], Any]) -> Shape:
    def read(value: Any) -> Any:
        return make(_read_at(at, item, each) for at, each in enumerate(_only(list, "a list", value)))

    return Shape({"type": "array", "items": item.schema}, read)


def _named(item: Shape) -> Shape:
    def read(value: Any) -> Json:
        return {name: _read_at(name, item, each) for name, each in _only(dict, "an object", value).items()}

    return Shape({"type": "object", "additionalProperties": item.schema or True}, read)


PLAIN = {
    Any: Shape({}, lambda value: value),
    NoneType: Shape({"type": "null"}, lambda value: _only(NoneType, "null", value)),
    bool: Shape({"type": "boolean"}, lambda value: _only(bool, "true or false", value)),
    str: Shape({"type": "string"}, lambda value: _only(str, "text", value)),
    int: Shape({"type": "integer"}, _integer),
    float: Shape({"type": "number"}, _float),
    Decimal: Shape({"type": "number"}, _decimal),
}


_TEXT_FORMATS: dict[type, tuple[str, Callable[[str], Any]]] = {
    date: ("date", date.fromisoformat),
    datetime: ("date-time", datetime.fromisoformat),
    time: ("time", time.fromisoformat),
    UUID: ("uuid", UUID),
}


class Shapes:
    """The shapes within one schema, which is of a function's parameters or else of its result."""

    def __init__(self, *, of_result: bool = False) -> None:
        self._of_result = of_result
        self._definitions: Json = {}
        self._within: list[type] = []

    def whole(self, shape: Shape) -> Json:
        return shape.schema | ({"$defs": self._definitions} if self._definitions else {})

    def of(self, hint: Any) -> Shape:
        origin, arguments = get_origin(hint) or hint, get_args(hint)
        if origin is Annotated:
            shape = self.of(arguments[0])
            return replace(shape, schema=shape.schema | _keywords(arguments[1:]))
        if origin in (Required, NotRequired):
            return self.of(arguments[0])
        if origin in (Union, UnionType):
            return _either([self.of(each) for each in arguments])
        if origin is Literal:
            return _one_of(arguments)
        if origin in (list, Sequence, set, frozenset) or (origin is tuple and arguments[1:] in ((), (...,))):
            return _many(self.of(arguments[0] if arguments else Any), list if origin is Sequence else origin)
        if origin in (dict, Mapping) and arguments[:1] in ((), (str,)):
            return _named(self.of(arguments[1] if arguments else Any))
        if hint in PLAIN:
            return PLAIN[hint]
        if hint in _TEXT_FORMATS:
            name, parse = _TEXT_FORMATS[hint]
            return Shape({"type": "string", "format": name}, lambda value: parse(_only(str, "text", value)))
        if isinstance(hint, type) and issubclass(hint, Enum):
            return _one_of(list(hint))
        if hasattr(hint, "model_json_schema"):
            return self._pydantic(hint)
        if isinstance(hint, type) and (dataclasses.is_dataclass(hint) or hasattr(hint, "__required_keys__")):
            return self._record(hint)
        raise TypeError(f"{hint!r} has no JSON Schema")

    def fields(self, hints: Json, required: Collection[str], make: Callable[..., Any] = dict) -> Shape:
        shapes = {name: self.of(hint) for name, hint in hints.items()}
        needed = [name for name in shapes if name in required]

        def read(value: Any) -> Any:
            given = _only(dict, "an object", value)
            for name in given.keys() - shapes.keys():
                raise ValueError(f"{name}: is not expected")
            for name in set(needed) - given.keys():
                raise ValueError(f"{name}: is required")
            return make(**{name: _read_at(name, shapes[name], item) for name, item in given.items()})

        schema: Json = {"type": "object", "properties": {name: shape.schema for name, shape in shapes.items()}}
        closed = {} if self._of_result else {"additionalProperties": False}
        return Shape(schema | {"required": needed} | closed, read)

    def _record(self, hint: Any) -> Shape:
        if hint in self._within:
            raise TypeError(f"{hint.__name__} contains itself, which only a pydantic model may")
        hints = get_type_hints(hint, include_extras=True)
        if dataclasses.is_dataclass(hint):
            taken = [field for field in dataclasses.fields(hint) if field.init or self._of_result]
            hints = {field.name: hints[field.name] for field in taken}
            required = {field.name for field in taken if field.default is field.default_factory is dataclasses.MISSING}
        else:
            # `__required_keys__` cannot see into annotations that are postponed.
            marked = {name: get_origin(each) for name, each in hints.items()}
            required = {name for name in hint.__required_keys__ if marked[name] is not NotRequired}
            required |= {name for name in hints if marked[name] is Required}
        self._within.append(hint)
        shape = self.fields(hints, required, hint)
        self._within.pop()
        return shape

    def _pydantic(self, model: Any) -> Shape:
        schema = _standard(model.model_json_schema(mode="serialization" if self._of_result else "validation"))
        for name, definition in schema.pop("$defs", {}).items():
            if self._definitions.setdefault(name, definition) != definition:
                raise TypeError(f"two different models are named {name}")
        return Shape(schema, model.model_validate)


def _standard(schema: Any) -> Any:
    """Without OpenAPI's `discriminator`, which the gateway would refuse. The `oneOf` beside it says the same."""
    if isinstance(schema, list):
        return list(map(_standard, schema))
    if not isinstance(schema, dict):
        return schema
    tagged = isinstance(schema.get("oneOf"), list)
    return {key: _standard(part) for key, part in schema.items() if not (tagged and key == "discriminator")}


def _keywords(notes: Sequence[Any]) -> Json:
    keywords: Json = {}
    for note in notes:
        if not isinstance(note, str | dict):
            # It may be a constraint, which would then be enforced by nothing.
            raise TypeError(f"Annotated takes a description or a dict of JSON Schema keywords, not {note!r}")
        keywords |= {"description": note} if isinstance(note, str) else note
    return keywords
