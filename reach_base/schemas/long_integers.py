"""Whole numbers too long for JavaScript, which reads each JSON number as a double. As text they pass through it."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from reach_base.deadline import paced
from reach_base.exact_json import MAX_DIGITS
from reach_base.problems import Problem, field_path
from reach_base.schemas.parts import declared_types

# JavaScript's `Number.MAX_SAFE_INTEGER`.
MAX_SAFE = 2**53 - 1
# A rounded number keeps 15 to 17 digits. One with fewer, such as 10^18, was most likely meant as it is.
_DIGITS_KEPT = 15

_ID_NAME = re.compile(r"(?:(?:^|[\W_])(?i:ids?)|(?<=[a-z0-9])I[Dd]s?)$")


def is_long(value: Any) -> bool:
    return isinstance(value, (int, Decimal)) and not -MAX_SAFE <= value <= MAX_SAFE


def may_be_long(schema: Mapping[str, Any]) -> bool:
    """Whether a JSON Schema declares a number, and lets it be a long one."""
    low, high = schema.get("minimum", -MAX_SAFE - 1), schema.get("maximum", MAX_SAFE + 1)
    return not {"integer", "number"}.isdisjoint(declared_types(schema)) and (is_long(low) or is_long(high))


def names_an_id(name: str) -> bool:
    """As `id`, `order_id`, `orderId` and `ids` do."""
    return bool(_ID_NAME.search(name))


def with_text_for_long(value: Any) -> Any:
    """A copy in which each long whole number is text. One such as 6.02e23, which a double keeps, stays a number."""
    if isinstance(value, dict):
        return {key: with_text_for_long(item) for key, item in paced(value.items())}
    if isinstance(value, list):
        return [with_text_for_long(item) for item in paced(value)]
    if not is_long(value):
        return value
    if isinstance(value, int):
        return str(value)
    whole = value.to_integral_value()
    return format(whole, "f") if whole == value and value.adjusted() < MAX_DIGITS and not _is_double(value) else value


def rounding_problems(value: Any, path: tuple[str | int, ...] = (), name: str = "") -> Iterator[Problem]:
    """The long numbers that are spelt just as JavaScript writes a rounded one, so that they may stand for another."""
    if isinstance(value, dict):
        for key, item in paced(value.items()):
            yield from rounding_problems(item, (*path, key), key)
    elif isinstance(value, list):
        for index, item in enumerate(paced(value)):
            yield from rounding_problems(item, (*path, index), name)
    elif is_long(value) and _is_double(value) and (names_an_id(name) or _significant_digits(value) >= _DIGITS_KEPT):
        yield Problem(field_path(path), "may have been rounded on its way here; send its exact digits as a string")


def _significant_digits(number: int | Decimal) -> int:
    return len(str(abs(int(number))).rstrip("0"))


def _is_double(number: int | Decimal) -> bool:
    """JavaScript, like Python, writes a double with the fewest digits that read back as it."""
    return Decimal(repr(float(Decimal(number)))) == number
