"""Tries a condition on examples made from a schema, to find the errors that real values would cause.

An example has the right fields and types, but not the real values. So the condition is cut at `&&`, `||`, `!` and `?:`,
and a part that compares values is taken to give either answer. An error counts if no other part is sure to outweigh it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from reach_base.expressions import Expression, ExpressionError
from reach_base.expressions.parser import Node, parse
from reach_base.expressions.values import TYPES, MissingField, WrongType, boolean
from reach_base.schemas import closed, declared_names

_EXAMPLES = {"string": "1", "integer": 1, "number": 1, "boolean": True}
_EITHER = frozenset({True, False})

# What a part can give: true, false, the name of a field that is missing, or "" for a value of the wrong type.
_Outcomes = frozenset[bool | str]
_Part = Callable[[Mapping[str, Any]], _Outcomes]


@dataclass(frozen=True)
class Fault:
    # The field that is missing. Blank if a value has the wrong type.
    field: str
    # Whether the schema allows the field, without requiring it.
    only_if_left_out: bool


class ConditionCheck:
    """Finds where a condition would fail. `subject` is the variable that a schema describes."""

    def __init__(self, source: str, subject: str) -> None:
        self._source, self._subject = source, subject
        self.applies = subject in Expression(source).variables
        self._outcomes = self._part(parse(source))

    def fault(self, schema: Mapping[str, Any], known: Mapping[str, Any]) -> Fault | None:
        """Return the first error under this schema, if any. `known` has the variables whose values are certain."""
        root = closed(schema)
        if "unevaluatedProperties" in root:
            root["properties"] = dict.fromkeys(declared_names(schema), True) | root.get("properties", {})
        for complete in (True, False):
            outcomes = self._outcomes({**known, self._subject: _Object(root, complete)})
            if errors := sorted(outcome for outcome in outcomes if isinstance(outcome, str)):
                takes_others = False not in (root.get("additionalProperties"), root.get("unevaluatedProperties"))
                return Fault(errors[0], bool(errors[0]) and (takes_others or not complete))
        return None

    def _part(self, node: Node) -> _Part:
        match node:
            case Node("binary", "&&" | "||" as symbol, (left, right)):
                return partial(_logical, symbol == "||", self._part(left), self._part(right))
            case Node("unary", "!", (child,)):
                return partial(_negation, self._part(child))
            case Node("choice", _, (test, if_true, if_false)):
                return partial(_choice, self._part(test), self._part(if_true), self._part(if_false))
        expression = Expression(self._source, node)
        asks_for_field = node.kind == "has" or (node.value == "in" and node.children[1].kind == "name")
        about_shape = asks_for_field or "type" in expression.functions
        return partial(_single, expression, about_shape or self._subject not in expression.variables)


class _AnyValue(Exception):
    """The schema does not give the value's type."""


class _Object(dict[str, Any]):
    """Holds its fields' schemas, and makes an example only of a field that is read."""

    def __init__(self, schema: Mapping[str, Any], complete: bool) -> None:
        self._complete, fields = complete, schema.get("properties", {})
        required = schema.get("required", ())
        super().__init__(dict.fromkeys(required, True))
        for name, field in fields.items():
            if complete or name in required or not isinstance(field, Mapping) or "default" in field:
                self[name] = field

    def __getitem__(self, name: str) -> Any:
        return _example(super().__getitem__(name), self._complete)


def _example(schema: Any, complete: bool) -> Any:
    declared = schema.get("type") if isinstance(schema, Mapping) else None
    match [each for each in declared if each != "null"] if isinstance(declared, list) else [declared]:
        case ["object"] if "properties" in schema:
            return _Object(schema, complete)
        case ["array"]:
            return [_example(schema.get("items"), complete)]
        case [name] if name in _EXAMPLES:
            return _EXAMPLES[name]
    raise _AnyValue


def _single(expression: Expression, is_decided: bool, variables: Mapping[str, Any]) -> _Outcomes:
    if expression.variables - variables.keys() - TYPES.keys():
        return _EITHER
    try:
        answer = boolean(expression.evaluate(variables))
    except MissingField as missing:
        return frozenset({missing.name}) if missing.name else _EITHER
    except WrongType:
        return frozenset({""})
    except (ExpressionError, _AnyValue):  # Such as a text that is no date, which a real one may be.
        return _EITHER
    return frozenset({answer}) if is_decided else _EITHER


def _logical(decisive: bool, left: _Part, right: _Part, variables: Mapping[str, Any]) -> _Outcomes:
    pairs = [(one, other) for one in left(variables) for other in right(variables)]
    return frozenset(
        decisive if decisive in pair else pair[0] if isinstance(pair[0], str) else pair[1] for pair in pairs
    )


def _negation(part: _Part, variables: Mapping[str, Any]) -> _Outcomes:
    return frozenset(each if isinstance(each, str) else not each for each in part(variables))


def _choice(test: _Part, if_true: _Part, if_false: _Part, variables: Mapping[str, Any]) -> _Outcomes:
    branches = (
        {each} if isinstance(each, str) else (if_true if each else if_false)(variables) for each in test(variables)
    )
    return frozenset().union(*branches)
