"""JMESPath's functions and its equality, over numbers as `exact_json` gives them."""

import math
import re
from collections.abc import Callable
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import reduce
from typing import Any

from jmespath import functions
from jmespath.functions import signature

from reach_base import exact_json
from reach_base.exact_json import MAX_DIGITS
from reach_base.schemas.long_integers import is_long
from routing.results.selection.work import CHARACTERS_A_STEP, Budget, SelectFailed

Number = int | Decimal

# An average whose digits never end is given with this many more than its sum has.
AVERAGE_DIGITS = 16
TOO_MANY_DIGITS = f"needs a number of more than {MAX_DIGITS} digits"

_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
# These take the same time for any argument, and these read every part of theirs.
_INSTANT = {"length", "type", "not_null", "to_array"}
_THOROUGH = {"sum", "avg", "max", "min", "sort", "join", "to_string"}


def equal(one: Any, other: Any, budget: Budget) -> bool:
    """Equality as JSON has it. A long whole number also equals its digits as text, which is how MCP shows it."""
    budget.spend_on(one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(equal(item, other[at], budget) for at, item in enumerate(one))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(equal(item, other[name], budget) for name, item in one.items())
    budget.spend_on(other)
    if isinstance(one, str) != isinstance(other, str):
        return any(isinstance(each, int) and is_long(each) for each in (one, other)) and str(one) == str(other)
    return isinstance(one, bool) == isinstance(other, bool) and one == other


class ExactFunctions(functions.Functions):
    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    def call_function(self, function_name: str, resolved_args: list[Any]) -> Any:
        self._budget.spend(4)
        if function_name not in _INSTANT:
            for argument in resolved_args:
                (self._budget.spend_on_all_of if function_name in _THOROUGH else self._budget.spend_on)(argument)
        return super().call_function(function_name, resolved_args)

    def _get_allowed_pytypes(self, types: list[str]) -> tuple[list[str], list[tuple[str, ...]]]:
        allowed, of_items = super()._get_allowed_pytypes(types)
        return list(_with_decimal(allowed)), list(map(_with_decimal, of_items))

    def _convert_to_jmespath_type(self, pyobject: str) -> str:
        return "number" if pyobject == "Decimal" else super()._convert_to_jmespath_type(pyobject)

    def _create_key_func(self, expref: Any, allowed_types: list[str], function_name: str) -> Callable[[Any], Any]:
        key_of, is_text = super()._create_key_func(expref, allowed_types, function_name), set()

        def paid_key(item: Any) -> Any:
            self._budget.spend_on(key := key_of(item))
            is_text.add(isinstance(key, str))
            if len(is_text) > 1:
                raise SelectFailed(f"gives {function_name}() both numbers and strings to compare")
            return key

        return paid_key

    @signature({"types": []})
    def _func_type(self, value: Any) -> str:
        return self._convert_to_jmespath_type(type(value).__name__)

    @signature({"types": ["number"]})
    def _func_abs(self, number: Number) -> Number:
        return number.copy_abs() if isinstance(number, Decimal) else abs(number)

    @signature({"types": ["number"]})
    def _func_ceil(self, number: Number) -> int:
        return math.ceil(self._checked(number))

    @signature({"types": ["number"]})
    def _func_floor(self, number: Number) -> int:
        return math.floor(self._checked(number))

    @signature({"types": ["array-number"]})
    def _func_sum(self, numbers: list[Number]) -> Number:
        if all(isinstance(number, int) for number in numbers):
            return self._checked(sum(numbers))
        return self._checked(reduce(_exactly().add, numbers, Decimal(0)))

    @signature({"types": ["array-number"]})
    def _func_avg(self, numbers: list[Number]) -> Number | None:
        if not numbers:
            return None
        total = Decimal(self._func_sum(numbers))
        self._budget.spend(MAX_DIGITS // CHARACTERS_A_STEP)
        try:
            return self._checked(_exactly().divide(total, len(numbers)))
        except Inexact:
            return self._checked(Context(len(total.as_tuple().digits) + AVERAGE_DIGITS).divide(total, len(numbers)))

    @signature({"types": []})
    def _func_to_number(self, value: Any) -> Number | None:
        if not isinstance(value, str):
            return value if type(value) in (int, Decimal) else None
        if not (found := _NUMBER.fullmatch(value.strip())):
            return None
        number = self._checked(Decimal(found[0]))
        return number if any(found.groups()) else int(number)

    @signature({"types": []})
    def _func_to_string(self, value: Any) -> str:
        return exact_json.as_text(value)

    @signature({"types": ["array", "string"]}, {"types": []})
    def _func_contains(self, subject: list[Any] | str, wanted: Any) -> bool:
        if isinstance(subject, str):
            return isinstance(wanted, str) and wanted in subject
        return any(equal(item, wanted, self._budget) for item in subject)

    @signature({"types": ["string"]}, {"types": ["array-string"]})
    def _func_join(self, separator: str, texts: list[str]) -> str:
        self._budget.spend(len(separator) * len(texts) // CHARACTERS_A_STEP)
        return separator.join(texts)

    @signature({"types": ["object"], "variadic": True})
    def _func_merge(self, *objects: Any) -> dict[str, Any]:
        # The library checks only the first.
        for each in objects:
            self._type_check_single(each, ["object"], "merge")
        self._budget.spend(sum(map(len, objects)))
        return super()._func_merge(*objects)

    def _checked(self, number: Number) -> Number:
        """Refuse a number such as 1e999999, which is short until it is written out."""
        if exact_json.value_problems(number):
            raise SelectFailed(TOO_MANY_DIGITS)
        self._budget.spend(abs(number.adjusted()) // CHARACTERS_A_STEP if isinstance(number, Decimal) else 0)
        return number


def _with_decimal(names: Any) -> tuple[str, ...]:
    return (*names, "Decimal") if "int" in names else tuple(names)


def _exactly() -> Context:
    return Context(MAX_DIGITS, traps=[Inexact, InvalidOperation])
