"""The functions that an expression can call. Each takes the budget first, and `x.f(y)` is `f(x, y)`."""

import re
import string
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Context, Decimal, Inexact, InvalidOperation
from fractions import Fraction
from functools import lru_cache, partial, reduce
from typing import Any

from reach_base.exact_json import MAX_DIGITS, number_text
from reach_base.expressions.values import (
    OPERATORS,
    Budget,
    ExpressionError,
    FileContent,
    Number,
    Unsigned,
    WrongType,
    add,
    is_number,
    number,
    too_many_digits,
    type_of,
)

_INTEGER = re.compile(r"[-+]?[0-9]+")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
_TO_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_TO_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_TIME_PARTS = (
    *("getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
)
_LIBRARY_STEPS = 50
# Compiling a pattern can take milliseconds. This allows as many as a condition can spell out.
_PATTERN_STEPS = 10_000


def _numeric(value: Any, spelling: re.Pattern[str]) -> Number:
    if not isinstance(value, str):
        return number(value)
    if not spelling.fullmatch(value):
        raise ExpressionError("a text cannot be read as a number")
    try:
        return number(Decimal(value))
    except InvalidOperation:
        raise too_many_digits() from None


def _int(_budget: Budget, value: Any) -> int:
    return int(_numeric(value, _INTEGER))


def _uint(budget: Budget, value: Any) -> int:
    if (whole := _int(budget, value)) < 0:
        raise ExpressionError("uint() was given a negative number")
    return Unsigned(whole)


def _double(_budget: Budget, value: Any) -> Number:
    return Fraction(found) if isinstance(found := _numeric(value, _DECIMAL), int) else found


def _string(budget: Budget, value: Any) -> str:
    if isinstance(value, str):
        return value
    if not is_number(value):
        return _from_library("string(x)", budget, value)
    budget.spend(_LIBRARY_STEPS)
    exact = Fraction(number(value))
    try:
        return number_text(Context(prec=MAX_DIGITS, traps=[Inexact]).divide(exact.numerator, exact.denominator))
    except Inexact:
        # A third has no last digit.
        return number_text(Decimal(repr(float(exact))))


def _bytes(_budget: Budget, value: Any) -> bytes:
    return value if isinstance(value, bytes) else str.encode(value, "utf-8", "surrogatepass")


def _size(budget: Budget, value: Any) -> int:
    if isinstance(value, FileContent):
        return value.length
    return len(value if isinstance(value, list | dict) else _bytes(budget, value))


def _split(budget: Budget, text: str, separator: str, *limit: Any) -> list[str]:
    import cel.stdlib

    budget.spend(str.count(text, separator))
    return cel.stdlib.split(text, separator, *(_int(budget, most) for most in limit))


def _terms(budget: Budget, arguments: tuple[Any, ...]) -> list[Any]:
    """Return the terms of `min`, `max` or `sum`, which take one list or several values."""
    terms = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list) else list(arguments)
    budget.spend_on(terms)
    return terms


def _extreme(symbol: str, budget: Budget, *arguments: Any) -> Any:
    if not (terms := _terms(budget, arguments)):
        raise ExpressionError("an empty list has no min or max")
    beats = OPERATORS[symbol]
    return reduce(lambda best, term: term if beats(budget, term, best) else best, terms)


def _sum(budget: Budget, *arguments: Any) -> Any:
    terms = _terms(budget, arguments)
    return reduce(partial(add, budget), terms, timedelta() if terms and isinstance(terms[0], timedelta) else 0)


def _matches(budget: Budget, text: str, pattern: str) -> bool:
    if not (isinstance(text, str) and isinstance(pattern, str)):
        raise WrongType
    if pattern not in budget.patterns:
        budget.spend(_PATTERN_STEPS)
        budget.patterns.add(pattern)
    if (matcher := _matcher(pattern)) is None:
        raise ExpressionError("matches() was given a pattern that is not valid")
    return matcher(text.encode("utf-8", "replace"))


@lru_cache(maxsize=128)
def _matcher(pattern: str) -> Callable[[bytes], bool] | None:
    """Compile a pattern for Rust's linear-time engine, or return None. The CEL library would compile it at each use."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python
    except (SchemaError, UnicodeError):
        return None


def _from_library(call: str, budget: Budget, value: Any) -> Any:
    """Have the CEL library make a call, in which the value is named `x`."""
    if not isinstance(value, str | bytes | datetime | timedelta):
        raise WrongType
    budget.spend(_LIBRARY_STEPS)
    try:
        return _library_program(call).execute({"x": value})
    except Exception:
        name = call.removeprefix("x.").partition("(")[0]
        raise ExpressionError(f"{name}() failed on the value that it was given") from None


@lru_cache
def _library_program(call: str) -> Any:
    # It loads its own command line, which would add a tenth to the start of every command.
    import cel

    return cel.compile(call)


# A `TypeError` from one of these, as for a wrong number of arguments, is reported as a wrong type.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": _int,
    "uint": _uint,
    "double": _double,
    "string": _string,
    "bytes": _bytes,
    "dyn": lambda _, value: value,
    "type": lambda _, value: type_of(value),
    "size": _size,
    "contains": lambda _, text, part: str.__contains__(text, part),
    "startsWith": lambda _, text, part: str.startswith(text, part),
    "endsWith": lambda _, text, part: str.endswith(text, part),
    "lowerAscii": lambda _, text: str.translate(text, _TO_LOWER),
    "upperAscii": lambda _, text: str.translate(text, _TO_UPPER),
    "trim": lambda _, text: str.strip(text),
    "split": _split,
    "min": partial(_extreme, "<"),
    "max": partial(_extreme, ">"),
    "sum": _sum,
    "matches": _matches,
    "timestamp": partial(_from_library, "timestamp(x)"),
    "duration": partial(_from_library, "duration(x)"),
    **{name: partial(_from_library, f"x.{name}()") for name in _TIME_PARTS},
}
