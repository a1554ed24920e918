"""Turns an expression's tree into nested Python functions, once, so that each evaluation only calls them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from reach_base.expressions.functions import FUNCTIONS
from reach_base.expressions.parser import Node, parse
from reach_base.expressions.values import (
    OPERATORS,
    TYPES,
    Budget,
    ExpressionError,
    FileContent,
    MissingField,
    ReadsFile,
    TooMuchWork,
    WrongType,
    boolean,
    map_key,
    negative,
    number,
)

Variables = Mapping[str, Any]
Compiled = Callable[[Variables, Budget], Any]

_ERROR_STEPS = 20


class Expression:
    """A compiled expression, which many threads can evaluate at once. Bad syntax raises `ExpressionError`."""

    def __init__(self, source: str, part: Node | None = None) -> None:
        """`part` is a node of the source's tree, to take in place of the whole."""
        self.source = source
        # The names that it reads, apart from its loops' own, and the fields that it reads directly from those.
        self.variables: set[str] = set()
        self.fields: list[tuple[str, str]] = []
        self.functions: set[str] = set()
        self._node_count = 0
        try:
            self._run = self._compile(part or parse(source), frozenset())
        except RecursionError:
            raise ExpressionError("is nested too deeply") from None

    def evaluate(self, variables: Variables) -> Any:
        """A number comes back exact, as an `int`, a `Decimal` or a `Fraction`, unless it is an infinity."""
        try:
            return self._run(variables, Budget())
        except TooMuchWork:
            raise ExpressionError("it needs too much work for values of this size") from None
        except (RecursionError, OverflowError) as error:
            raise ExpressionError(f"its evaluation failed ({type(error).__name__})") from None

    def _compile(self, node: Node, loop_variables: frozenset[str]) -> Compiled:
        self._node_count += 1
        if node.kind == "loop":
            return self._compile_loop(node, loop_variables)
        self._note_names(node, loop_variables)
        value, parts = node.value, [self._compile(child, loop_variables) for child in node.children]
        match node.kind:
            case "literal":
                return lambda variables, budget: value
            case "name":
                return _variable(value)
            case "field":
                return _field(parts[0], value)
            case "has":
                return lambda variables, budget: value in _map(parts[0](variables, budget))
            case "index":
                return _index(parts[0], parts[1], self.source)
            case "call":
                return _call(value, parts)
            case "unary" if value == "!":
                return lambda variables, budget: not boolean(parts[0](variables, budget))
            case "unary":
                return lambda variables, budget: negative(parts[0](variables, budget))
            case "binary" if value in ("&&", "||"):
                return _logical(parts[0], parts[1], decisive=value == "||")
            case "binary":
                operate, (left, right) = OPERATORS[value], parts
                return lambda variables, budget: operate(budget, left(variables, budget), right(variables, budget))
            case "choice":
                return _choice(*parts)
            case "list":
                return lambda variables, budget: [part(variables, budget) for part in parts]
        entries = list(zip(parts[::2], parts[1::2], strict=True))
        return lambda variables, budget: {
            map_key(key(variables, budget)): item(variables, budget) for key, item in entries
        }

    def _note_names(self, node: Node, loop_variables: frozenset[str]) -> None:
        match node:
            case Node("name", name) if name not in loop_variables:
                self.variables.add(name)
            case Node("field" | "has", field, (Node("name", name),)) if name not in loop_variables:
                self.fields.append((name, field))
            case Node("call", name):
                self.functions.add(name)

    def _compile_loop(self, node: Node, loop_variables: frozenset[str]) -> Compiled:
        macro, name = node.value
        collection = self._compile(node.children[0], loop_variables)
        nodes_before = self._node_count
        body = [self._compile(child, loop_variables | {name}) for child in node.children[1:]]
        steps_per_item = 2 + self._node_count - nodes_before

        def scopes(variables: Variables, budget: Budget) -> Iterator[Variables]:
            if not isinstance(items := collection(variables, budget), (list, dict)):
                raise WrongType
            scope = dict(variables)
            for scope[name] in items:
                budget.spend(steps_per_item)
                yield scope

        def run(variables: Variables, budget: Budget) -> Any:
            each = scopes(variables, budget)
            if macro in ("all", "exists"):
                return (all if macro == "all" else any)(boolean(body[0](scope, budget)) for scope in each)
            if macro != "map" or len(body) == 2:
                each = (scope for scope in each if boolean(body[0](scope, budget)))
            if macro == "map":
                return [body[-1](scope, budget) for scope in each]
            kept = [scope[name] for scope in each]
            return kept if macro == "filter" else len(kept) == 1

        return run


def _logical(left: Compiled, right: Compiled, decisive: bool) -> Compiled:
    """Compile `||` or `&&`. In CEL, a side that decides the answer outweighs an error on the other side."""

    def run(variables: Variables, budget: Budget) -> bool:
        try:
            if boolean(left(variables, budget)) is decisive:
                return decisive
        except ExpressionError:
            budget.spend(_ERROR_STEPS)
            if right(variables, budget) is decisive:
                return decisive
            raise
        return boolean(right(variables, budget))

    return run


def _choice(test: Compiled, if_true: Compiled, if_false: Compiled) -> Compiled:
    return lambda variables, budget: (if_true if boolean(test(variables, budget)) else if_false)(variables, budget)


def _variable(name: str) -> Compiled:
    def read(variables: Variables, _budget: Budget) -> Any:
        if name in variables:
            return variables[name]
        if name in TYPES:
            return TYPES[name]
        raise MissingField(name)

    return read


def _field(target: Compiled, name: str) -> Compiled:
    def read(variables: Variables, budget: Budget) -> Any:
        if name not in (fields := _map(target(variables, budget))):
            raise MissingField(name)
        return fields[name]

    return read


def _index(target: Compiled, index: Compiled, source: str) -> Compiled:
    def read(variables: Variables, budget: Budget) -> Any:
        container, key = target(variables, budget), index(variables, budget)
        if isinstance(container, list):
            if not isinstance(position := number(key), int):
                raise WrongType
            if not 0 <= position < len(container):
                raise ExpressionError("a list has no item at that position")
            return container[position]
        if (key := map_key(key)) in _map(container):
            return container[key]
        # The key may come from a parameter, unless the expression itself spells it out.
        raise MissingField(key if isinstance(key, str) and key in source else "")

    return read


def _call(name: str, arguments: list[Compiled]) -> Compiled:
    def call(variables: Variables, budget: Budget) -> Any:
        if name not in FUNCTIONS:
            raise ExpressionError(f"it calls the unknown function '{name}'")
        values = [argument(variables, budget) for argument in arguments]
        for value in values:
            if isinstance(value, (str, bytes)):
                budget.spend_on(value)
            elif type(value) is FileContent and name != "size":
                raise ReadsFile
        try:
            return FUNCTIONS[name](budget, *values)
        except TypeError:
            raise WrongType from None

    return call


def _map(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, FileContent):
        return value.fields
    raise WrongType
