"""CEL's types and operators, over values as `exact_json` gives them.

An `int` has no 64-bit limit, and a `double` is a `Fraction`, so no operation rounds. The two can be mixed.
"""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

from reach_base.deadline import checkpoint
from reach_base.exact_json import MAX_DIGITS
from reach_base.problems import printable

# A step is about the cost of reading one field. This is enough to add up the lines of the largest request.
MAX_STEPS = 2_000_000
CHARACTERS_PER_STEP = 20
# Enough for the product of three of the longest numbers that a caller can send.
_MAX_BITS = 10 * MAX_DIGITS
_ARITHMETIC_STEPS = 10

# The only floats are the infinities, which CEL gives for a `double` divided by zero.
Number = int | Fraction | float


class ExpressionError(Exception):
    """The message quotes none of the values that the expression was given."""


class WrongType(ExpressionError):
    def __init__(self) -> None:
        super().__init__("a value has the wrong type for its operator")


class MissingField(ExpressionError):
    """A field or variable is not there. `name` is blank if it could be a part of the data."""

    def __init__(self, name: str) -> None:
        super().__init__(f"'{printable(name)}' is missing" if name else "a field is missing")
        self.name = name


class ReadsFile(ExpressionError):
    def __init__(self) -> None:
        super().__init__("it reads the content of a file, which only base64 in place of the reference would show")


class TooMuchWork(Exception):
    """The budget is spent. It is no `ExpressionError`, since `||` and `&&` would carry on after one."""


class Budget:
    """The steps that one evaluation has left."""

    def __init__(self) -> None:
        self._left = MAX_STEPS
        # The regular expressions that it has paid for.
        self.patterns: set[str] = set()

    def spend(self, steps: int) -> None:
        checkpoint(steps)
        self._left -= steps
        if self._left < 0:
            raise TooMuchWork

    def spend_on(self, value: Any) -> None:
        """Charge for going once through a text, list or map."""
        if isinstance(value, (str, bytes)):
            self.spend(len(value) // CHARACTERS_PER_STEP)
        elif isinstance(value, (list, dict)):
            self.spend(len(value))


class Unsigned(int):
    """A `uint`. Only `type()` tells it from an `int`."""


@dataclass(frozen=True, eq=False)
class FileContent:
    """A text that is not at hand. Whatever its length and its `fields` cannot answer is an error, never a guess."""

    length: int
    fields: dict[str, Any]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, FileContent | dict) or (isinstance(other, str) and len(other) == self.length):
            raise ReadsFile
        return False


@dataclass(frozen=True)
class Type:
    name: str


_TYPE_NAMES: dict[type, str] = {
    bool: "bool",
    Unsigned: "uint",
    int: "int",
    Fraction: "double",
    float: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    type(None): "null_type",
    Type: "type",
    datetime: "google.protobuf.Timestamp",
    timedelta: "google.protobuf.Duration",
}
TYPES = {name: Type(name) for name in _TYPE_NAMES.values()}
_NUMBERS = frozenset({int, Unsigned, Decimal, Fraction, float})
_ORDERED = (str, bytes, bool, datetime, timedelta)
_NUMERAL = re.compile(r"[-+]?[0-9]++(\.[0-9]*+)?([eE][-+]?[0-9]{1,4})?")


def too_many_digits() -> ExpressionError:
    return ExpressionError("a number has too many digits to compute with")


def type_of(value: Any) -> Type:
    value = number(value) if is_number(value) else value
    return next(TYPES[name] for kind, name in _TYPE_NAMES.items() if isinstance(value, kind))


def is_number(value: Any) -> bool:
    return type(value) in _NUMBERS


def number(value: Any) -> Number:
    """A value as an operand. A whole number from JSON is an `int`, however it was spelt."""
    if type(value) is Decimal:
        if abs(value.adjusted()) > MAX_DIGITS or len(str(value)) > 2 * MAX_DIGITS:
            raise too_many_digits()
        numerator, denominator = value.as_integer_ratio()
        return numerator if denominator == 1 else Fraction(numerator, denominator)
    if type(value) is float and not math.isinf(value):
        if math.isnan(value):
            raise ExpressionError("a result is not a number")
        return Fraction(repr(value))
    if not is_number(value):
        raise WrongType
    return value


def boolean(value: Any) -> bool:
    if value is True or value is False:
        return value
    raise WrongType


def map_key(value: Any) -> Any:
    if isinstance(value, (str, bool)) or isinstance(value := number(value), int):
        return value
    raise WrongType


def equal(budget: Budget, left: Any, right: Any) -> bool:
    budget.spend(2)
    if is_number(left) or is_number(right):
        return is_number(left) and is_number(right) and _compare_numbers(operator.eq, budget, left, right)
    budget.spend_on(left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(equal(budget, *pair) for pair in zip(left, right, strict=True))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(equal(budget, item, right[key]) for key, item in left.items())
    return left == right


def _compare_numbers(compare: Callable[[Any, Any], bool], budget: Budget, left: Any, right: Any) -> bool:
    if type(left) is int and type(right) is int:
        return compare(left, right)
    return compare(*_operands(budget, left, right))


def _ordering(compare: Callable[[Any, Any], bool]) -> Callable[[Budget, Any, Any], bool]:
    def ordered(budget: Budget, left: Any, right: Any) -> bool:
        if is_number(left):
            return _compare_numbers(compare, budget, left, right)
        if not any(isinstance(left, kind) and isinstance(right, kind) for kind in _ORDERED):
            raise WrongType
        budget.spend_on(left)
        answer = compare(left, right)
        # As text, "10000" is less than "5000", which would let it past a cap.
        if _are_numerals(budget, left, right) and answer != compare(Decimal(left), Decimal(right)):
            raise ExpressionError("it compares numbers as text; put double() round each")
        return answer

    return ordered


def _are_numerals(budget: Budget, *values: Any) -> bool:
    for value in values:
        budget.spend_on(value)
    return all(isinstance(value, str) and _NUMERAL.fullmatch(value) for value in values)


def _is_in(budget: Budget, value: Any, container: Any) -> bool:
    if isinstance(container, dict):
        return map_key(value) in container
    if not isinstance(container, list):
        raise WrongType
    return any(equal(budget, value, item) for item in container)


def _operands(budget: Budget, left: Any, right: Any) -> tuple[Number, Number]:
    left, right = number(left), number(right)
    if (bits := max(_bits(left), _bits(right))) > _MAX_BITS:
        raise too_many_digits()
    budget.spend(_ARITHMETIC_STEPS + bits // 8)
    return left, right


def _bits(value: Number) -> int:
    return 0 if isinstance(value, float) else max(value.numerator.bit_length(), value.denominator.bit_length())


def add(budget: Budget, left: Any, right: Any) -> Any:
    match left, right:
        case (str(), str()) | (bytes(), bytes()) | (list(), list()):
            budget.spend_on(left)
            budget.spend_on(right)
        case (datetime() | timedelta(), timedelta()) | (timedelta(), datetime()):
            pass
        case _:
            left, right = _operands(budget, left, right)
    return left + right


def _subtract(budget: Budget, left: Any, right: Any) -> Any:
    match left, right:
        case (datetime() | timedelta(), timedelta()) | (datetime(), datetime()):
            return left - right
    return operator.sub(*_operands(budget, left, right))


def _divide(budget: Budget, left: Any, right: Any) -> Number:
    """As in CEL, two integers give an integer, rounded towards zero."""
    left, right = _operands(budget, left, right)
    whole = isinstance(left, int) and isinstance(right, int)
    if right != 0:
        return int(Fraction(left, right)) if whole else left / right
    if whole or left == 0:
        raise ExpressionError("it divides by zero")
    return math.inf if left > 0 else -math.inf


def _remainder(budget: Budget, left: Any, right: Any) -> Number:
    """Return the remainder, with the sign of the left operand."""
    left, right = _operands(budget, left, right)
    if right == 0:
        raise ExpressionError("it divides by zero")
    size = abs(left) % abs(right)
    return size if left >= 0 else -size


def negative(value: Any) -> Any:
    return -value if isinstance(value, timedelta) else -number(value)


OPERATORS: dict[str, Callable[[Budget, Any, Any], Any]] = {
    "==": equal,
    "!=": lambda budget, left, right: not equal(budget, left, right),
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "in": _is_in,
    "+": add,
    "-": _subtract,
    "*": lambda budget, left, right: operator.mul(*_operands(budget, left, right)),
    "/": _divide,
    "%": _remainder,
}
