"""Parses a query with sqlglot, within a limit on work.

sqlglot is made to translate between databases, so it reads `date_part` and `to_char`, or `float` and `double`, as
forms of one thing. Here each is kept as it was written, or the answer could change. That needs its parser's
private methods.
"""

import logging
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.parser import Parser
from sqlglot.tokens import Token, TokenType

from reach_base.problems import printable
from registry.adapters.errors import BusinessRefusal

# Its warnings quote the query, which belongs in no log.
logging.getLogger("sqlglot").setLevel(logging.CRITICAL)

# The parser backtracks, for some nestings exponentially. An ordinary query takes two or three steps a token.
MAX_STEPS = 30_000

# Keys in a node's `meta`: its text as it was written, and its first token.
TEXT, FIRST = "text", "first"
# For a type: its words, and whether they lead a literal, as in `DATE '2026-01-31'`.
WORDS, LEADS = "words", "leads"

_QUERY_STARTS = {TokenType.SELECT, TokenType.WITH, TokenType.L_PAREN}
# The functions whose arguments are not just a list.
_OWN_SYNTAX = {
    "postgres": ("CAST", "EXTRACT", "POSITION", "SUBSTRING", "TRIM"),
    "mysql": ("CAST", "CONVERT", "EXTRACT", "GROUP_CONCAT", "POSITION", "SUBSTR", "SUBSTRING", "TRIM"),
    "sqlite": ("CAST",),
}
_ARROWS = {TokenType.ARROW: exp.JSONExtract, TokenType.DARROW: exp.JSONExtractScalar}
_OPERATOR_TABLES = ("COLUMN_OPERATORS", "JSON_OPERATORS", "CONCAT_OPERATORS")
_POSTGRES_UNITS = ("YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND")


def refusal(message: str, body: Any = None) -> BusinessRefusal:
    """Make the error for a query that its author should correct."""
    return BusinessRefusal(message, code="bad_statement", body=body)


def too_complex() -> BusinessRefusal:
    return refusal("The query is too long or too deeply nested. Split it into simpler ones.")


def parse_query(sql: str, dialect: str) -> exp.Expr:
    """Return the tree of one query. Raises `BusinessRefusal`, or `RecursionError` for deep nesting."""
    grammar = sqlglot.Dialect.get_or_raise(dialect)
    try:
        tokens = grammar.tokenize(sql)
    except TokenError:
        raise refusal("The query has a quote or a comment that is never closed, or a malformed literal.") from None
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        tokens.pop()
    _check_tokens(tokens, sql, dialect)
    try:
        [tree] = _parser(dialect)(dialect=grammar).parse(tokens, sql)
    except ParseError as error:
        place = error.errors[0] if error.errors else {"line": 1, "highlight": sql}
        raise refusal(f"Syntax error on line {place['line']}, near {printable(str(place['highlight']), 40)}") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        tree = None  # Some malformed input trips the parser before it can say what is wrong.
    if tree is None:
        raise refusal("The query has a syntax error.")
    _restore_operators(tree)
    for literal in tree.find_all(exp.HexString):
        literal.meta[FIRST] = sql[literal.meta["start"] : literal.meta["end"] + 1]
    return tree


def _restore_operators(tree: exp.Expr) -> None:
    """Take out the brackets that sqlglot has added, and put the NOT of `a NOT IN b` back in its place.

    The operators are then sent in the order in which they were written, so the database's own precedence decides.
    """
    for node in list(tree.find_all(exp.Paren, exp.Not)):
        if FIRST not in node.meta and (inner := node.this):
            if isinstance(node, exp.Not):
                test = inner.this if isinstance(inner, exp.Escape) else inner
                test.set("negate", not test.args.get("negate"))
            inner.meta.update(node.meta)
            node.replace(inner)


def _check_tokens(tokens: list[Token], sql: str, dialect: str) -> None:
    if not tokens or tokens[0].token_type not in _QUERY_STARTS:
        raise refusal("Only a query can be run, which begins with SELECT or WITH. The describe tool lists the tables.")
    for token in tokens:
        if token.token_type == TokenType.SEMICOLON:
            raise refusal("Send one query at a time.")
        if dialect == "mysql" and token.token_type == TokenType.DPIPE:
            raise refusal("What || does depends on the server's mode. Write CONCAT(a, b) or OR.")
        if dialect == "mysql" and any(re.match(r"M?!", comment) for comment in token.comments):
            raise refusal("A query may not hold a /*! comment.")


class _AsWritten(Parser):
    """Mixed into a dialect's own parser."""

    steps_left = MAX_STEPS
    dialect_name: str

    def _advance(self, times: int = 1) -> None:
        self.steps_left -= 1
        if self.steps_left < 0:
            raise too_complex()
        super()._advance(times)

    def _parse_expression(self) -> exp.Expr | None:
        first = self._curr
        if found := super()._parse_expression():
            found.meta[TEXT] = self._find_sql(first, self._prev)
        return found

    def _parse_join(self, *arguments: Any, **options: Any) -> exp.Join | None:
        first = self._curr
        if found := super()._parse_join(*arguments, **options):
            found.meta[FIRST] = first.text
        return found

    def _parse_paren(self) -> exp.Expr | None:
        if found := super()._parse_paren():
            found.meta[FIRST] = "("
        return found

    def _parse_unary(self) -> exp.Expr | None:
        first = self._curr
        if (found := super()._parse_unary()) and first.token_type == TokenType.NOT:
            found.unnest().meta[FIRST] = "!" if first.text == "!" else "NOT"
        return found

    def _parse_types(self, *arguments: Any, **options: Any) -> exp.Expr | None:
        start = self._index
        if found := super()._parse_types(*arguments, **options):
            written = " ".join(self._find_sql(token, token) for token in self._tokens[start : self._index])
            found.meta[WORDS] = " ".join(written.lower().split())
            found.meta[LEADS] = self._curr.token_type == TokenType.STRING and options.get("check_func")
        return found

    def _parse_interval(self, *_: Any, **__: Any) -> exp.Interval | None:
        if self._curr.token_type != TokenType.INTERVAL:
            return None
        if self.dialect_name == "mysql":
            self._advance()
            return self.expression(exp.Interval(this=self._parse_bitwise(), unit=self._parse_var(any_token=True)))
        if self._next.token_type != TokenType.STRING:
            return None
        self._advance()
        amount, unit = self._parse_string(), self._parse_unit()
        if unit and self._match_text_seq("TO"):
            unit = self.expression(exp.IntervalSpan(this=unit, expression=self._parse_unit()))
        return self.expression(exp.Interval(this=amount, unit=unit))

    def _parse_unit(self) -> exp.Expr | None:
        return exp.var(self._prev.text) if self._match_texts(_POSTGRES_UNITS) else None


@cache
def _parser(dialect: str) -> type[Parser]:
    base = sqlglot.Dialect.get_or_raise(dialect).parser_class
    tables = {
        # Every other call becomes `Anonymous`, with its own name and arguments.
        "FUNCTIONS": {name: _with_unit(name) for name in ("TIMESTAMPADD", "TIMESTAMPDIFF")},
        "FUNCTION_PARSERS": {name: base.FUNCTION_PARSERS[name] for name in _OWN_SYNTAX[dialect]},
        "NO_PAREN_FUNCTION_PARSERS": {name: base.NO_PAREN_FUNCTION_PARSERS[name] for name in ("ANY", "CASE")},
        "TYPE_LITERAL_PARSERS": {},
        "LAMBDAS": {TokenType.FARROW: base.LAMBDAS[TokenType.FARROW]},
        **{name: _with_plain_arrows(getattr(base, name, {})) for name in _OPERATOR_TABLES},
        # In SQLite a comma and CROSS JOIN give the same rows, but the second fixes the order of the joins.
        "JOINS_HAVE_EQUAL_PRECEDENCE": False,
        "ADD_JOIN_ON_TRUE": False,
    }
    return type("QueryParser", (_AsWritten, base), tables | {"dialect_name": dialect})


def _with_unit(name: str) -> Callable[[list[exp.Expr]], exp.Expr]:
    """Build a call whose first argument is a unit of time, and not a column."""
    return lambda values: exp.Anonymous(this=name, expressions=[exp.Var(this=values[0].name), *values[1:]])


def _with_plain_arrows(operators: dict[TokenType, Any]) -> dict[TokenType, Any]:
    return operators | {
        token: lambda _parser, value, path, kind=kind: kind(this=value, expression=path)
        for token, kind in _ARROWS.items()
        if token in operators
    }
