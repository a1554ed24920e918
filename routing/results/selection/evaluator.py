"""Runs an expression over a result."""

from dataclasses import dataclass
from decimal import Decimal, DecimalException
from typing import Any

from jmespath import Options, ast
from jmespath.exceptions import JMESPathTypeError
from jmespath.visitor import TreeInterpreter

from routing.results.selection.functions import TOO_MANY_DIGITS, ExactFunctions, equal
from routing.results.selection.syntax import Node, parse
from routing.results.selection.work import Budget, SelectFailed

# An object takes as much memory as several steps are allowed.
_STEPS_AN_OBJECT = 4
_IN_WORDS = {"array-number": "an array of numbers", "array-string": "an array of strings"}
_JSON_NAMES = {
    "NoneType": "null",
    "bool": "boolean",
    "int": "number",
    "Decimal": "number",
    "str": "string",
    "list": "array",
    "dict": "object",
}


@dataclass(frozen=True)
class Selection:
    value: Any
    # The fields that were looked for and never found. JMESPath takes each for null, so a slip would count as 0.
    unmatched: list[str]


def select(expression: str, result: Any, result_bytes: int) -> Selection:
    """`result` is as `exact_json` parsed it from so many bytes. Raises `SelectFailed`, or `OutOfTime`."""
    budget = Budget(result_bytes)
    interpreter = _Interpreter(budget)
    try:
        value = interpreter.visit(parse(expression), result)
        budget.spend_on_all_of(value)
    except JMESPathTypeError as error:
        # The library's own message writes the value out, however large.
        wanted = " or ".join(_IN_WORDS.get(name, name) for name in error.expected_types)
        found = _JSON_NAMES.get(error.actual_type, error.actual_type)
        raise SelectFailed(f"gives {error.function_name}() {found} where it takes {wanted}") from None
    except DecimalException:
        raise SelectFailed(TOO_MANY_DIGITS) from None
    except RecursionError:
        raise SelectFailed("meets a value that is nested too deeply") from None
    return Selection(value, [name for name, found in interpreter.fields.items() if not found])


class _Interpreter(TreeInterpreter):
    def __init__(self, budget: Budget) -> None:
        super().__init__(Options(custom_functions=ExactFunctions(budget)))
        self._budget = budget
        # Whether each field that was looked for was ever there.
        self.fields: dict[str, bool] = {}

    def visit(self, node: Node, value: Any) -> Any:
        self._budget.spend(1)
        return super().visit(node, value)

    def visit_field(self, node: Node, value: Any) -> Any:
        name = node["value"]
        if isinstance(value, dict) and name in value:
            self.fields[name] = True
            return value[name]
        if value is not None:
            self.fields.setdefault(name, False)
        return None

    def visit_comparator(self, node: Node, value: Any) -> bool | None:
        left, right = (self.visit(child, value) for child in node["children"])
        if node["value"] in ("eq", "ne"):
            return equal(left, right, self._budget) == (node["value"] == "eq")
        if not all(type(side) in (int, Decimal, str) for side in (left, right)):
            return None
        if isinstance(left, str) != isinstance(right, str):
            raise SelectFailed("compares a number with a string; write a number as `5`, or use to_number()")
        self._budget.spend_on(left)
        self._budget.spend_on(right)
        return self.COMPARATOR_FUNC[node["value"]](left, right)

    def visit_flatten(self, node: Node, value: Any) -> Any:
        if isinstance(base := self.visit(node["children"][0], value), list):
            self._budget.spend(sum(1 + len(item) if isinstance(item, list) else 1 for item in base))
        return super().visit_flatten(ast.flatten(ast.identity()), base)

    def visit_slice(self, node: Node, value: Any) -> Any:
        self._budget.spend_on(part := super().visit_slice(node, value))
        return part

    def visit_multi_select_dict(self, node: Node, value: Any) -> Any:
        self._budget.spend(_STEPS_AN_OBJECT)
        return super().visit_multi_select_dict(node, value)
