"""Conditions in CEL, the Common Expression Language, with comparisons of numbers kept exact."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from functools import lru_cache
from typing import Any

from reach_base.comparable_numbers import TooClose, comparable, fits_double, is_int64
from reach_base.problems import printable, suggestion

MAX_LENGTH = 2000

_BUILT_IN = {
    *("size", "contains", "startsWith", "endsWith", "matches", "type", "dyn"),
    *("int", "uint", "double", "string", "bytes", "timestamp", "duration"),
    *("getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
}
_ADDED = ("lowerAscii", "upperAscii", "trim", "split", "min", "max", "sum")
_TYPE_NAMES = {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"}

_STRING = re.compile(r"""[rR]("[^"]*"|'[^']*')|"(\\.|[^"\\])*"|'(\\.|[^'\\])*'|//.*""")
_NUMBER = re.compile(r"(?<![\w.])(0x[0-9a-fA-F]+|(?:\d+\.\d+|\.\d+|\d+)(?:[eE][-+]?\d{1,3})?)")
_ARITHMETIC = re.compile(r"[\w)\]]\s*[-+*/%]|\bsum\s*\(")
_INDEX = re.compile(r"[\w)\]](?<!\bin)\s*\[")
_CONVERTED = re.compile(r"""\bdouble\s*\([^()]*?(\w+)['"\]\s]*\)""")
_LOOP_VARIABLE = re.compile(r"\.\s*(?:all|exists|exists_one|map|filter)\s*\(\s*(\w+)")


class ConditionError(Exception):
    """The message quotes none of the values that the condition was given."""


class Condition:
    def __init__(self, source: str) -> None:
        # It loads its own command line, which would add a tenth to the start of every command.
        import cel.stdlib

        self._context = cel.Context
        if len(source) > MAX_LENGTH:
            raise ConditionError(f"is longer than {MAX_LENGTH} characters")
        try:
            self._program = cel.compile(source)
        except ValueError as error:
            place = re.search(r"<input>:(\d+):(\d+)", str(error))
            where = f" at line {place[1]}, column {place[2]}" if place else ""
            raise ConditionError(f"is not valid CEL{where}") from None
        self._code = _STRING.sub("''", source)
        self.variables = set(self._program.variables())
        self._functions = {
            name: cel.stdlib.STDLIB_FUNCTIONS[name] for name in self._program.functions() if name in _ADDED
        }
        if "sum" in self._functions:
            self._functions["sum"] = _exact_sum
        self._computes = bool(_ARITHMETIC.search(_NUMBER.sub("0", self._code)))
        self._converted = set(_CONVERTED.findall(source))
        # None if it may reach fields that it does not name.
        self._words = None if _INDEX.search(self._code) else set(re.findall(r"\w+", self._code))
        self._literals = [_literal(sign + text) for text in _NUMBER.findall(self._code) for sign in ("", "-")]

    def mistakes(self, fields: Mapping[str, Collection[str] | None]) -> Iterator[str]:
        """Names that cannot exist. `fields` has each variable's fields, or None where any may occur."""
        loop_variables = set(_LOOP_VARIABLE.findall(self._code))
        for name in sorted(self.variables - fields.keys() - _TYPE_NAMES - loop_variables):
            yield f"uses '{name}', which is none of {', '.join(fields)}"
        for name in self._program.functions():
            if name.isidentifier() and name not in _BUILT_IN and name not in _ADDED:
                yield f"calls the unknown function '{name}'{suggestion(name, [*_BUILT_IN, *_ADDED])}"
        for variable, name in re.findall(r"(?<![\w.])(\w+)\s*\.\s*([A-Za-z_]\w*)\b(?!\s*\()", self._code):
            if (known := fields.get(variable)) is not None and name not in known:
                yield f"uses {variable}.{name}, which does not exist{suggestion(name, known)}"

    def refuse_rounding(self, value: Any, name: str = "") -> None:
        """Raises if it would compute with a number, or read one from text, that a double cannot hold."""
        if isinstance(value, dict):
            for key, item in value.items() if self._computes or self._converted else ():
                if self._words is None or key in self._words:
                    self.refuse_rounding(item, key)
        elif isinstance(value, list):
            for item in value:
                self.refuse_rounding(item, name)
        elif self._would_round(value, name):
            raise ConditionError("it was given a number with too many digits to compute with exactly")

    def _would_round(self, value: Any, name: str) -> bool:
        if name in self._converted and isinstance(value, str | int | Decimal):
            with suppress(InvalidOperation):
                return not fits_double(Decimal(value))
        return self._computes and isinstance(value, Decimal | int) and not (is_int64(value) or fits_double(value))

    def holds(self, variables: Mapping[str, Any]) -> bool:
        used = {name: value for name, value in variables.items() if name in self.variables}
        try:
            result = self._program.execute(self._context(comparable(used, self._literals), self._functions))
        except TooClose:
            raise ConditionError("it was given numbers too close together to compare exactly") from None
        except KeyError as error:
            # The key may come from a parameter, unless the condition itself spells it out.
            name = str(error.args[0]) if error.args else ""
            missing = f"'{printable(name)}'" if name and name in self._program.source else "a field"
            raise ConditionError(f"{missing} is missing") from None
        except TypeError:
            raise ConditionError("a value has the wrong type for its operator") from None
        except Exception as error:
            raise ConditionError(f"its evaluation failed ({type(error).__name__})") from None
        if not isinstance(result, bool):
            raise ConditionError("it gave neither true nor false")
        return result


compiled = lru_cache(maxsize=4096)(Condition)


def _exact_sum(*arguments: Any) -> Any:
    """Rounded once, at the end. Added in turn, large terms that cancel would swallow the small ones."""
    import cel.stdlib

    if not isinstance(total := cel.stdlib.STDLIB_FUNCTIONS["sum"](*arguments), float):
        return total
    terms = arguments[0] if isinstance(arguments[0], list) else arguments
    return float(sum(Fraction(repr(term)) for term in terms))


def _literal(text: str) -> int | Decimal:
    return int(text, 16) if "x" in text else int(text) if text.lstrip("-").isdigit() else Decimal(text)
