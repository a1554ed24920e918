"""JSON that loses no digit: a number with a fraction is a `Decimal`."""

import dataclasses
import json
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

Json = dict[str, Any]

_CONSTANTS = {None: "null", True: "true", False: "false"}
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def loads(text: str | bytes) -> Any:
    """Parse JSON, refusing repeated keys. Raises `ValueError`."""
    try:
        return json.loads(text, parse_float=Decimal, parse_constant=_no_number, object_pairs_hook=_without_repeats)
    except (RecursionError, ArithmeticError):
        raise ValueError("it is nested too deeply, or holds too large a number") from None


def dumps(value: Any) -> str:
    """Write compact JSON. The standard encoder alone could write a `Decimal` only as a float or as text."""
    # Half of a surrogate pair has no UTF-8, and is written as the escape that it came as.
    return _write(value).encode(errors="backslashreplace").decode()


def _write(value: Any) -> str:
    match value:
        case Enum():
            return _write(value.value)
        case str() | float():
            return _encode(value)
        case None | bool():
            return _CONSTANTS[value]
        case int():
            return int.__repr__(value)
        case Decimal():
            return str(value) if value.is_finite() else _no_number(str(value))
        case dict() | Mapping():
            return "{" + ",".join([f"{_key(key)}:{_write(item)}" for key, item in value.items()]) + "}"
        case list() | tuple() | set() | frozenset():
            return "[" + ",".join(map(_write, value)) + "]"
        case date() | time():
            return _encode(value.isoformat())
        case UUID():
            return _encode(str(value))
    if dataclasses.is_dataclass(value):
        return _write({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    if hasattr(value, "model_dump"):
        return _write(value.model_dump(mode="json", by_alias=True))
    raise TypeError(f"A value of type {type(value).__name__} cannot be written as JSON.")


def _key(key: Any) -> str:
    if not isinstance(key, str):
        raise TypeError(f"A JSON object's keys are text, not {type(key).__name__}.")
    return _write(key)


def _no_number(text: str) -> Any:
    raise ValueError(f"{text} is not a JSON number")


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return value
