"""Parses an expression, and finds every fault in it that does not depend on the result."""

import re
from typing import Any

from jmespath import ast, exceptions, parser

from reach_base import exact_json
from reach_base.event_loop import will_take
from reach_base.problems import InvalidInput, printable, suggestion
from routing.results.selection.functions import ExactFunctions
from routing.results.selection.work import SelectFailed

Node = dict[str, Any]

MAX_LENGTH = 1000
# Python's stack takes several times as many, so what is accepted can also be run.
MAX_NESTING = 100

_LITERAL = re.compile(r"`((?:\\.|[^`\\])*)`", re.DOTALL)
_TOO_DEEP = f"is nested more than {MAX_NESTING} levels deep"
_EXAMPLE = "as in [?state=='open' && total > `9.5`].{id: id, who: user.name} or length(items)"
# What other languages call length(). By spelling, count is nearest to contains.
_MEANS_LENGTH = frozenset({"count", "len", "size"})


def syntax_problem(expression: str) -> str:
    """Say what is wrong with an expression, in words that follow "select". Blank if nothing is."""
    try:
        parse(expression)
    except SelectFailed as error:
        return str(error)
    return ""


def parse(expression: str) -> Node:
    """Raises `SelectFailed`."""
    if len(expression) > MAX_LENGTH:
        raise SelectFailed(f"is longer than {MAX_LENGTH} characters")
    will_take(len(expression))
    try:
        tree = _ExactParser(expression).tree()
    except exceptions.ParseError as error:
        rest = expression[error.lex_position :]
        where = f"at '{printable(rest, 20)}'" if rest else "as it ends too soon"
        raise SelectFailed(f"is not JMESPath {where}; write it {_EXAMPLE}") from None
    except exceptions.EmptyExpressionError:
        raise SelectFailed("is empty") from None
    except RecursionError:
        raise SelectFailed(_TOO_DEEP) from None
    _check(tree)
    return tree


class _ExactParser(parser.Parser):
    def __init__(self, expression: str) -> None:
        super().__init__()
        self._source = expression

    def tree(self) -> Node:
        # Not `parse`, whose cache is shared with every other user of the library.
        return self._parse(self._source).parsed

    def _token_nud_literal(self, token: Node) -> Node:
        """Read a JSON literal again, since the lexer has made floats of its numbers."""
        if isinstance(token["value"], str) or not (found := _LITERAL.match(self._source, token["start"])):
            return ast.literal(token["value"])
        try:
            return ast.literal(exact_json.loads_strict(found[1].replace("\\`", "`")))
        except InvalidInput as error:
            raise SelectFailed(f"has a literal that cannot be used: {error.problems[0]}") from None


def _check(node: Node, depth: int = 0) -> None:
    if depth > MAX_NESTING:
        raise SelectFailed(_TOO_DEEP)
    children = node["children"]
    match node["type"]:
        case "slice":
            if children[2] == 0:
                raise SelectFailed("has a slice whose step is 0")
            return
        case "expref":
            raise SelectFailed("has & outside the key of sort_by, max_by, min_by or map; 'and' is written &&")
        case "function_expression":
            children = _arguments(node["value"], children)
    for child in children:
        _check(child, depth + 1)


def _arguments(name: str, given: list[Node]) -> list[Node]:
    """Check a function's name and arguments, and give the expressions in those."""
    if name not in (known := ExactFunctions.FUNCTION_TABLE):
        meant = "length" if name.lower() in _MEANS_LENGTH else name
        hint = suggestion(meant, known) or f"; there are {', '.join(sorted(known))}"
        raise SelectFailed(f"uses the unknown function {printable(name, 40)}(){hint}")
    wanted = known[name]["signature"]
    takes_more = wanted[-1].get("variadic")
    if len(given) < len(wanted) or (len(given) > len(wanted) and not takes_more):
        raise SelectFailed(f"gives {name}() {len(given)} arguments, and it takes {len(wanted)}")
    expressions = list(given)
    for at, rule in enumerate(wanted):
        if rule["types"] == ["expref"]:
            if given[at]["type"] != "expref":
                raise SelectFailed(f"needs & before argument {at + 1} of {name}()")
            expressions[at] = given[at]["children"][0]
    return expressions
