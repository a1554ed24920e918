"""Reads CEL source into a tree."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

from reach_base.expressions.values import ExpressionError, Unsigned, number

T = TypeVar("T")

_TOKEN = re.compile(
    r"""(?P<space>[ \t\r\n\f]+|//[^\n]*)
    |(?P<raw>[bB]?[rR](?:'{3}[\s\S]*?'{3}|"{3}[\s\S]*?"{3}|'[^'\r\n]*'|"[^"\r\n]*"))
    |(?P<text>[bB]?(?:'{3}(?:\\.|[^\\])*?'{3}|"{3}(?:\\.|[^\\])*?"{3}|'(?:\\.|[^'\\\r\n])*'|"(?:\\.|[^"\\\r\n])*"))
    |(?P<double>\d*\.\d+(?:[eE][-+]?\d{1,9})?|\d+[eE][-+]?\d{1,9})
    |(?P<int>(?:0x[0-9a-fA-F]+|\d+)[uU]?)
    |(?P<symbol>&&|\|\||[=!<>]=|in\b|[-+*/%!<>?:.,()\[\]{}])
    |(?P<constant>(?:true|false|null)\b)
    |(?P<name>[A-Za-z_]\w*)""",
    re.VERBOSE | re.ASCII,
)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_ESCAPED = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))
_CONSTANTS = {"true": True, "false": False, "null": None}
# Binary operators, from the loosest to the tightest.
_LEVELS = (("||",), ("&&",), ("==", "!=", "<", "<=", ">", ">=", "in"), ("+", "-"), ("*", "/", "%"))
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols}
# The macros that loop, and how many arguments each takes.
_LOOPS = {"all": (2,), "exists": (2,), "exists_one": (2,), "existsOne": (2,), "filter": (2,), "map": (2, 3)}


@dataclass(frozen=True)
class Node:
    """`kind` says what the other fields hold.

    literal, name:      the value or name
    field, has:         the field's name; the map
    call:               the function's name; its arguments
    unary, binary:      the symbol; its operands
    loop:               the macro's and the variable's names; the collection, then the other arguments
    index, choice, list and map have only children, a map's being key, value, key and so on.
    """

    kind: str
    value: Any = None
    children: tuple["Node", ...] = ()


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def parse(source: str) -> Node:
    return _Parser(source).whole()


class _Parser:
    def __init__(self, source: str) -> None:
        self._source = source
        self._tokens = self._scan()
        self._next = next(self._tokens)

    def whole(self) -> Node:
        tree = self._expression()
        if self._next.kind != "end":
            raise self._invalid(self._next.start)
        return tree

    def _expression(self) -> Node:
        first = self._binary(0)
        if not self._accept("?"):
            return first
        if_true = self._expression()
        self._expect(":")
        return Node("choice", None, (first, if_true, self._expression()))

    def _binary(self, loosest: int) -> Node:
        left = self._unary()
        while (level := _PRECEDENCE.get(self._next.text, -1)) >= loosest:
            left = Node("binary", self._take().text, (left, self._binary(level + 1)))
        return left

    def _unary(self) -> Node:
        if self._next.text in ("!", "-"):
            return Node("unary", self._take().text, (self._unary(),))
        node = self._primary()
        while True:
            if self._accept("."):
                node = self._member(node)
            elif self._accept("["):
                node = Node("index", None, (node, self._expression()))
                self._expect("]")
            else:
                return node

    def _member(self, target: Node) -> Node:
        if (name := self._take()).kind != "name":
            raise self._invalid(name.start)
        if not self._accept("("):
            return Node("field", name.text, (target,))
        arguments = self._sequence(self._expression, ")")
        if len(arguments) not in _LOOPS.get(name.text, ()):
            return Node("call", name.text, (target, *arguments))
        if arguments[0].kind != "name":
            raise self._invalid(name.start)
        return Node("loop", (name.text, arguments[0].value), (target, *arguments[1:]))

    def _primary(self) -> Node:
        token = self._take()
        if token.kind == "name":
            return self._call(token) if self._accept("(") else Node("name", token.text)
        if token.text == "(":
            inner = self._expression()
            self._expect(")")
            return inner
        if token.text == "[":
            return Node("list", None, self._sequence(self._expression, "]"))
        if token.text == "{":
            return Node("map", None, sum(self._sequence(self._entry, "}"), ()))
        try:
            return Node("literal", _literal(token))
        except (ValueError, OverflowError, ExpressionError):
            raise self._invalid(token.start) from None

    def _call(self, name: _Token) -> Node:
        arguments = self._sequence(self._expression, ")")
        if name.text != "has":
            return Node("call", name.text, arguments)
        if [argument.kind for argument in arguments] != ["field"]:
            raise self._invalid(name.start)
        return Node("has", arguments[0].value, arguments[0].children)

    def _entry(self) -> tuple[Node, ...]:
        key = self._expression()
        self._expect(":")
        return key, self._expression()

    def _sequence(self, read_item: Callable[[], T], closing: str) -> tuple[T, ...]:
        items = [] if self._next.text in (",", closing) else [read_item()]
        while self._accept(",") and self._next.text != closing:
            items.append(read_item())
        self._expect(closing)
        return tuple(items)

    def _take(self) -> _Token:
        token, self._next = self._next, next(self._tokens, self._next)
        return token

    def _accept(self, symbol: str) -> bool:
        return self._next.text == symbol and bool(self._take())

    def _expect(self, symbol: str) -> None:
        if not self._accept(symbol):
            raise self._invalid(self._next.start)

    def _scan(self) -> Iterator[_Token]:
        position = 0
        while position < len(self._source):
            if not (match := _TOKEN.match(self._source, position)):
                raise self._invalid(position)
            if match.lastgroup != "space":
                yield _Token(str(match.lastgroup), match[0], position)
            position = match.end()
        yield _Token("end", "", position)

    def _invalid(self, position: int) -> ExpressionError:
        lines = self._source[:position].split("\n")
        return ExpressionError(f"is not valid CEL at line {len(lines)}, column {len(lines[-1]) + 1}")


def _literal(token: _Token) -> Any:
    match token.kind:
        case "constant":
            return _CONSTANTS[token.text]
        case "double":
            return Fraction(number(Decimal(token.text)))
        case "int":
            digits = token.text.rstrip("uU")
            value = int(digits, 16 if "x" in digits else 10)
            return value if digits == token.text else Unsigned(value)
        case "raw" | "text":
            return _quoted(token)
    raise ValueError(token.kind)


def _quoted(token: _Token) -> str | bytes:
    quoted, is_bytes = token.text.lstrip("bBrR"), token.text[0] in "bB"
    text = quoted[3:-3] if quoted.startswith(quoted[0] * 3) else quoted[1:-1]
    if is_bytes:
        # One character for each byte, which is what an escape stands for here.
        text = text.encode().decode("latin-1")
    if token.kind != "raw":
        text = _ESCAPE.sub(_unescaped, text)
    return text.encode("latin-1") if is_bytes else text


def _unescaped(match: re.Match[str]) -> str:
    escape = match[1]
    if escape in _ESCAPED:
        return _ESCAPED[escape]
    if len(escape) == 1:
        raise ValueError(escape)
    return chr(int(escape, 8) if escape.isdigit() else int(escape[1:], 16))
