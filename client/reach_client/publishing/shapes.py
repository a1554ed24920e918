"""A shape is a JSON Schema with the function that reads such a value. These are the plain ones, and their joins."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from types import NoneType
from typing import Any

from reach_client import exact
from reach_client.exact import Json


@dataclass(frozen=True)
class Shape:
    schema: Json
    # Raises `ValueError`.
    read: Callable[[Any], Any]


def only(kind: Any, words: str, value: Any) -> Any:
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise ValueError(f"must be {words}")
    return value


def _decimal(value: Any) -> Decimal:
    return Decimal(only(int | Decimal, "a number", value))


def _integer(value: Any) -> int:
    # The gateway passes no longer number, and 1E+999999999 would take minutes to write out.
    if (number := _decimal(value)).adjusted() > 1000 or number != number.to_integral_value():
        raise ValueError("must be a whole number")
    return int(number)


def _float(value: Any) -> float:
    if not math.isfinite(number := float(_decimal(value))):
        raise ValueError("is too large")
    return number


def read_at(place: str | int, shape: Shape, value: Any) -> Any:
    try:
        return shape.read(value)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def either(shapes: list[Shape]) -> Shape:
    def read(value: Any) -> Any:
        # A float comes last, as it alone may lose digits.
        for shape in sorted(shapes, key=lambda shape: shape.read is _float):
            with suppress(ValueError):
                return shape.read(value)
        return shapes[0].read(value)

    return Shape({"anyOf": [shape.schema for shape in shapes]}, read)


def one_of(choices: Sequence[Any]) -> Shape:
    values = [exact.loads(exact.dumps(choice)) for choice in choices]

    def read(value: Any) -> Any:
        for choice, expected in zip(choices, values, strict=True):
            if value == expected and isinstance(value, bool) == isinstance(expected, bool):
                return choice
        raise ValueError(f"must be one of {exact.dumps(values)}")

    typed = {"type": "string"} if all(isinstance(value, str) for value in values) else {}
    return Shape(typed | {"enum": values}, read)


def many(item: Shape, make: Callable[[Any], Any]) -> Shape:
    def read(value: Any) -> Any:
        return make(read_at(at, item, each) for at, each in enumerate(only(list, "a list", value)))

    return Shape({"type": "array", "items": item.schema}, read)


def named(item: Shape) -> Shape:
    def read(value: Any) -> Json:
        return {name: read_at(name, item, each) for name, each in only(dict, "an object", value).items()}

    return Shape({"type": "object", "additionalProperties": item.schema or True}, read)


PLAIN = {
    Any: Shape({}, lambda value: value),
    NoneType: Shape({"type": "null"}, lambda value: only(NoneType, "null", value)),
    bool: Shape({"type": "boolean"}, lambda value: only(bool, "true or false", value)),
    str: Shape({"type": "string"}, lambda value: only(str, "text", value)),
    int: Shape({"type": "integer"}, _integer),
    float: Shape({"type": "number"}, _float),
    Decimal: Shape({"type": "number"}, _decimal),
}
