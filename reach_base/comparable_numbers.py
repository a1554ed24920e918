"""Prepares exact numbers for an engine that has only 64-bit integers and doubles.

Rounded to a double, 5000.0000000000000001 is 5000, and would slip past `> 5000`. So a number that would
collide with a different one is moved to the neighbouring double on its own side.
"""

import math
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

Number = int | Decimal


class TooClose(Exception):
    """No choice of doubles keeps these numbers in their order."""


def comparable(value: Any, literals: Iterable[Number]) -> Any:
    """A copy whose numbers compare with each other, and with the literals, as the exact ones do."""
    by_double: dict[float, set[Number]] = {}
    for number in _numbers(value):
        by_double.setdefault(_double(number), set()).add(number)
    literals_by_double: dict[float, list[Number]] = {}
    for literal in literals:
        literals_by_double.setdefault(_double(literal), []).append(literal)
    taken = {*by_double, *literals_by_double}
    moved: dict[Number, float] = {}
    for double, numbers in by_double.items():
        fixed = [*literals_by_double.get(double, ()), *(int(number) for number in numbers if is_int64(number))]
        if len(numbers.union(fixed)) > 1:
            moved |= _spread(double, numbers, fixed, taken)
    return _converted(value, moved)


def fits_double(number: Number) -> bool:
    """Whether a double keeps all its digits, and is not so large that adding to it could lose a whole unit."""
    return Decimal(number).is_finite() and abs(double := _double(number)) < 2**53 and Decimal(repr(double)) == number


def _spread(double: float, numbers: set[Number], fixed: list[Number], taken: set[float]) -> dict[Number, float]:
    """Integers compare exactly with each other and literals cannot move, so the others make way."""
    fixed = fixed or [min(numbers)]
    low, high = min(fixed), max(fixed)
    free = sorted(numbers.difference(fixed))
    if low != high and (any(isinstance(number, Decimal) for number in fixed) or any(low < n < high for n in free)):
        raise TooClose
    moved = {}
    for side, direction in (([n for n in free if n > high], math.inf), ([n for n in free if n < low][::-1], -math.inf)):
        neighbour = double
        for number in side:
            if (neighbour := math.nextafter(neighbour, direction)) in taken:
                raise TooClose
            taken.add(neighbour)
            moved[number] = neighbour
    return moved


def _numbers(value: Any) -> Iterator[Number]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _numbers(item)
    elif isinstance(value, int | Decimal) and not isinstance(value, bool):
        yield value


def _converted(value: Any, moved: dict[Number, float]) -> Any:
    if isinstance(value, dict):
        return {key: _converted(item, moved) for key, item in value.items()}
    if isinstance(value, list):
        return [_converted(item, moved) for item in value]
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return int(value) if is_int64(value) else moved.get(value, _double(value))
    return value


def _double(number: Number) -> float:
    return float(Decimal(number))  # Unlike `float(int)`, this gives infinity instead of raising.


def is_int64(number: Number) -> bool:
    # Not the lowest, whose negation the engine wraps round without an error.
    return -(2**63) < number < 2**63 and number == int(number)
