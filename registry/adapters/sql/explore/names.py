"""Resolves every table and column of a query, in the scopes that sqlglot finds, against those that are open.

It is told nothing of hidden ones, so it answers for them exactly as for names that do not exist.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NoReturn

from sqlglot import exp
from sqlglot.errors import OptimizeError
from sqlglot.optimizer.scope import Scope, traverse_scope

from reach_base.problems import printable, suggestion
from registry.adapters.sql.explore.catalog import Catalog, Table
from registry.adapters.sql.explore.parsing import TEXT, refusal, too_complex

# The most nodes that a query may have with each CTE and computed column written out wherever it is used, as a
# database does to plan it. A short query can double that at every level.
MAX_SIZE = 100_000
MAX_COLUMNS = 2000
# A caller is shown no more of a message than about this.
MESSAGE_LENGTH = 400

# Ends each name that is made here. Every table and CTE is sent under a name of its own, so the database cannot take it
# for another: for a hidden table, for a whole row, or in PostgreSQL `t.f` for the call `f(t)`.
SUFFIX = re.compile(r"·\d+\b")

# What some databases resolve to a table's key, although it is not among the columns.
_ROW_IDS = {"rowid", "_rowid_", "oid", "_rowid"}
_MYSQL_NAME_LENGTH = 64
_POSTGRES_NAMES = {
    exp.Case: "case",
    exp.Exists: "exists",
    exp.Array: "array",
    exp.Extract: "extract",
    exp.Trim: "btrim",
    exp.Substring: "substring",
    exp.StrPosition: "position",
    exp.AtTimeZone: "timezone",
}
_KEEP_NAME = (exp.Paren, exp.Cast, exp.Window, exp.Filter, exp.WithinGroup, exp.Collate, exp.Bracket)

# A column's name, and the expression that computes it unless it is stored.
Output = tuple[str, exp.Expr | None]


@dataclass(eq=False)
class Source:
    """One item of a FROM clause."""

    name: str
    sent_as: str
    columns: list[Output]
    # Its name as it was written.
    spelling: str
    table: Table | None = None
    # The name under which its CTE is sent.
    cte: str = ""
    # The stored columns that the query uses.
    used: dict[str, None] = field(default_factory=dict)


class Names:
    """What each name of one query stands for, by the `id` of its node. Raises `BusinessRefusal`."""

    def __init__(self, tree: exp.Expr, catalog: Catalog, open_tables: Iterable[str]) -> None:
        self._catalog, self._dialect, self._open_tables = catalog, catalog.dialect, list(open_tables)
        self._numbers = count(1)
        self.sources: dict[int, Source] = {}
        self.ctes: dict[int, str] = {}
        # For a reference to a column: its source, which is None for an output column, and its name there.
        self.columns: dict[int, tuple[Source | None, str]] = {}
        self._in_scope: dict[Scope, dict[str, Source]] = {}
        self._outputs: dict[int, list[Output]] = {}
        self._stands_for: dict[int, list[exp.Expr | None]] = {}
        self._name_counts: dict[Scope, Counter[str]] = {}
        self._sizes: dict[int, int] = {}
        self._prepare(tree)
        try:
            self._scopes = {id(scope.expression): scope for scope in traverse_scope(tree)}
        except (OptimizeError, AssertionError):
            raise refusal("The query has a CTE, or a side of a UNION, that is not a plain SELECT.") from None
        for scope in self._scopes.values():
            self._outputs_of(scope.expression)
            self._check_using(scope)
        for column in tree.find_all(exp.Column):
            self._resolve(column)
        if self._size(tree) > MAX_SIZE:
            raise too_complex()

    def output_name(self, node: exp.Expr) -> str:
        """Return the name that the database gives to an output column."""
        if isinstance(node, exp.Alias | exp.Column):
            return node.output_name
        if isinstance(node, exp.Paren) and isinstance(node.unnest(), exp.Column):
            return node.unnest().name
        if not self._dialect.is_postgres:
            text = node.name if self._dialect.is_mysql and node.is_string else node.meta.get(TEXT, "value")
            return re.sub("[^ -\uffff]", " ", text)[:_MYSQL_NAME_LENGTH].strip() if self._dialect.is_mysql else text
        if isinstance(node, _KEEP_NAME):
            return self.output_name(node.this)
        if isinstance(node, exp.Subquery) and isinstance(inner := node.unnest(), exp.Select) and not inner.is_star:
            return self.output_name(inner.selects[0]) if inner.selects else "?column?"
        return node.name.lower() if isinstance(node, exp.Anonymous) else _POSTGRES_NAMES.get(type(node), "?column?")

    def is_unambiguous(self, column: exp.Column) -> bool:
        """Whether a bare name is that of a column of just one table in its own SELECT, and of no alias there."""
        scope, key = self._scope_of(column), self._dialect.key(column.name)
        if column.parent_select is not scope.expression:
            return False  # After a query in brackets, only its output columns can be named.
        if scope not in self._name_counts:
            aliases = (node.alias for node in scope.expression.expressions if isinstance(node, exp.Alias))
            stored = (name for source in self._sources_in(scope).values() for name, _ in source.columns)
            self._name_counts[scope] = Counter(map(self._dialect.key, [*aliases, *stored]))
        return self._name_counts[scope][key] == 1 and self.columns[id(column)][0] in self._sources_in(scope).values()

    def _prepare(self, tree: exp.Expr) -> None:
        """Spell names as the database compares them, and name each subquery, since scopes go by exact names."""
        for node in list(tree.walk()):
            if isinstance(node, exp.Identifier):
                if SUFFIX.search(node.name):
                    raise refusal(f"The name {printable(node.name)} is reserved.")
                node.meta[TEXT] = node.name
                names_table = isinstance(node.parent, exp.Table | exp.TableAlias) and node.arg_key != "columns"
                if self._dialect.is_postgres or names_table or node.arg_key == "table":
                    node.set("this", self._dialect.key(node.name, node.quoted))
            elif isinstance(node, exp.CTE):
                self.ctes[id(node)] = self._new_name(node.alias)
            elif isinstance(node, exp.With) and self._dialect.name == "sqlite":
                node.set("recursive", True)  # SQLite does not need the word.
            elif _is_from_item(node) and not node.alias and not isinstance(node.this, exp.Identifier):
                function = function_in(node)
                name = function_name(function) if function else self._new_name("subquery")
                node.set("alias", exp.TableAlias(this=exp.Identifier(this=name, quoted=True)))
                node.meta[TEXT] = name

    def _new_name(self, name: str) -> str:
        # PostgreSQL cuts a name at 63 bytes.
        return f"{name.encode()[:50].decode(errors='ignore')}·{next(self._numbers)}"

    def _scope_of(self, node: exp.Expr) -> Scope:
        while holder := node.parent:
            # What follows a query in brackets belongs to that query.
            query = holder.unnest() if isinstance(holder, exp.Subquery) and node.arg_key == "order" else holder
            if id(query) in self._scopes:
                return self._scopes[id(query)]
            node = holder
        raise refusal("The query has a part whose names cannot be resolved.")

    def _sources_in(self, scope: Scope) -> dict[str, Source]:
        if scope not in self._in_scope:
            found = self._in_scope[scope] = {}
            for node in from_items(scope.expression):
                if node.alias_or_name in found:
                    raise refusal(f"Two tables are called {printable(node.alias_or_name)}. Give each its own alias.")
                found[node.alias_or_name] = self.sources[id(node)] = self._source(node, scope)
        return self._in_scope[scope]

    def _source(self, node: exp.Expr, scope: Scope) -> Source:
        name, identifier = node.alias_or_name, (node.args.get("alias") or node).this
        source = Source(name, self._new_name(name), [], identifier.meta.get(TEXT, name) if identifier else name)
        if function := function_in(node):
            source.columns = self._function_columns(node, function)
        elif not isinstance(node, exp.Table):
            source.columns = self._outputs_of(node.this if isinstance(node, exp.Lateral) else node)
        elif not node.db and node.name in scope.cte_sources:
            cte = scope.cte_sources[node.name].expression.find_ancestor(exp.CTE)
            assert cte
            source.cte, self._stands_for[id(node)] = self.ctes[id(cte)], [cte.this]
            source.columns = _renamed(self._outputs_of(cte.this), cte, cte.this)
        else:
            source.table = self._table(node)
            source.columns = [(column.name, None) for column in source.table.columns]
        source.columns = _renamed(source.columns, node, None if source.table or function else node)
        return source

    def _table(self, node: exp.Table) -> Table:
        key = self._dialect.key
        found = [
            table
            for table in self._catalog.tables
            if key(table.name) == node.name and (key(table.schema) == node.db if node.db else table.in_default_schema)
        ]
        if found:
            return max(found, key=lambda table: table.name == node.this.meta[TEXT])
        name = ".".join(part.meta[TEXT] for part in node.parts)
        if name in self._catalog.missing:
            raise refusal(f"The table {printable(name)} is open to this tool, but cannot be read in the database.")
        return self._refuse(f"There is no table {printable(name)}", name, "tables", self._open_tables)

    def _function_columns(self, node: exp.Expr, function: exp.Expr) -> list[Output]:
        name = function_name(function)
        if name not in self._dialect.table_functions:
            raise refusal(f"The function {printable(name)} is not allowed as a table.")
        names = [column or node.alias for column in self._dialect.table_functions[name]]
        if isinstance(function, exp.Unnest) and len(function.expressions) > 1:
            names = ["unnest"] * len(function.expressions)
        if node.args.get("ordinality") or function.args.get("offset"):
            # sqlglot takes the last column of an UNNEST's alias for its ordinality.
            last = function.args.get("offset")
            names.append(last.name if isinstance(last, exp.Identifier) else "ordinality")
        return [(column, None) for column in names]

    def _outputs_of(self, query: exp.Expr) -> list[Output]:
        if id(query) not in self._outputs:
            self._outputs[id(query)] = []
            self._outputs[id(query)] = self._find_outputs(query)
        return self._outputs[id(query)]

    def _find_outputs(self, query: exp.Expr) -> list[Output]:
        if isinstance(query, exp.Subquery):
            return self._outputs_of(query.this)
        if isinstance(query, exp.SetOperation):
            return [(name, query) for name, _ in self._outputs_of(query.this)]
        if isinstance(query, exp.Values):
            row = query.expressions[0].expressions
            # MySQL's own names for them differ from MariaDB's.
            return [("" if self._dialect.is_mysql else f"column{at}", query) for at in range(1, len(row) + 1)]
        if not isinstance(query, exp.Select) or id(query) not in self._scopes:
            return []
        sources, outputs = self._sources_in(self._scopes[id(query)]), list[Output]()
        for node in query.selects:
            if not isinstance(node, exp.Star) and not (isinstance(node, exp.Column) and node.is_star):
                outputs.append((self.output_name(node), node))
                continue
            starred = [self._qualifier(node)] if isinstance(node, exp.Column) else sources.values()
            expanded = [output for source in starred for output in source.columns]
            self._stands_for[id(node)] = [definition for _, definition in expanded]
            for source in starred:
                source.used |= dict.fromkeys(name for name, _ in source.columns)
            outputs += expanded
            if len(outputs) > MAX_COLUMNS:
                raise too_complex()
        return outputs

    def _visible(self, node: exp.Expr) -> Iterator[Scope]:
        """Yield the scopes whose tables a node can name, from the inside out."""
        scope: Scope | None = self._scope_of(node)
        skipped = False
        while scope:
            if not skipped:
                yield scope
            # These cannot see the other tables of the query that they belong to.
            skipped = scope.is_cte or scope.is_derived_table or scope.is_set_operation
            scope = scope.parent

    def _qualifier(self, column: exp.Column) -> Source:
        visible = [source for scope in self._visible(column) for source in self._sources_in(scope).values()]
        if found := [source for source in visible if source.name == column.table]:
            # Whether MySQL tells these apart depends on the server's settings.
            if self._dialect.is_mysql and len({source.spelling for source in found}) > 1:
                raise refusal(f"Two tables are called {printable(column.table)}, but for case. Give one another alias.")
            self.columns[id(column)] = found[0], column.name
            return found[0]
        cause = f"No table is called {printable(column.table)} at this point of the query"
        return self._refuse(cause, column.table, "tables there", [source.name for source in visible])

    def _resolve(self, column: exp.Column) -> None:
        if column.is_star:
            self._qualifier(column)
            return
        if column.table:
            sources = [self._qualifier(column)]
            if not self._found_in(sources, column):
                self._refuse_column(column, sources)
            return
        sources = []
        for scope in self._visible(column):
            sources += (here := list(self._sources_in(scope).values()))
            if self._found_in(here, column) or self._found_in_outputs(scope, column):
                return
        for source in sources:
            if source.name == self._dialect.key(column.name):
                if source.table is None and [name for name, _ in source.columns] == ["value"]:
                    self.columns[id(column)] = source, "value"  # A function's one value goes by its alias too.
                    return
                raise refusal(f"{printable(column.name)} is a whole row, which cannot be used. Name its columns.")
        self._refuse_column(column, sources)

    def _found_in(self, sources: list[Source], column: exp.Column) -> bool:
        key = self._dialect.key(column.name)
        for source in sources:
            for name, definition in source.columns:
                if self._dialect.key(name) == key:
                    self.columns[id(column)], self._stands_for[id(column)] = (source, column.name), [definition]
                    source.used[name] = None
                    return True
        return False

    def _found_in_outputs(self, scope: Scope, column: exp.Column) -> bool:
        """Whether it names an output column, from a clause that may."""
        query, key = scope.expression, self._dialect.key(column.name)
        clause: exp.Expr = column
        while clause.parent is not None and clause.parent is not query and clause.parent.this is not query:
            clause = clause.parent
        clauses = {"order", "group", "distinct", *(() if self._dialect.is_postgres else ("having", "where", "joins"))}
        in_mysql_window = self._dialect.is_mysql and column.find_ancestor(exp.Window)
        if not (clause.arg_key in clauses or in_mysql_window) or key in _ROW_IDS:
            return False
        for name, definition in self._outputs_of(query):
            if self._dialect.key(name) == key:
                self.columns[id(column)], self._stands_for[id(column)] = (None, column.name), [definition]
                return True
        return False

    def _check_using(self, scope: Scope) -> None:
        sources = list(self._sources_in(scope).values())
        for name in (name for join in scope.find_all(exp.Join) for name in join.args.get("using") or ()):
            if not (
                isinstance(name, exp.Identifier) and self._found_in(sources, column := exp.Column(this=name.copy()))
            ):
                self._refuse_column(exp.column(name.name), sources)
            # The node was made here, and its id could be used again.
            del self.columns[id(column)], self._stands_for[id(column)]

    def _refuse_column(self, column: exp.Column, sources: list[Source]) -> None:
        names = [name for source in sources for name, _ in source.columns]
        if not sources:
            names = [name for name, _ in self._outputs_of(self._scope_of(column).expression) if name != column.name]
        cause = f"There is no column {printable(column.name)}"
        if column.this.quoted and not column.table and not self._dialect.is_mysql:
            cause += " (text goes in single quotes)"
        listed = {SUFFIX.sub("", source.name): [name for name, _ in source.columns] for source in sources}
        self._refuse(cause, column.name, "columns", names, listed)

    def _refuse(self, cause: str, name: str, kind: str, known: list[str], listed: object = None) -> NoReturn:
        """The message may be cut for length, so the body lists the choices again."""
        alike = [each for each in known if each.lower() == name.lower()]
        if alike and self._dialect.is_postgres:
            hint = f"; write {self._dialect.quote(alike[0])}, with the double quotes"
        else:
            hint = suggestion(name, known)
        choices = f" The {kind} are: {', '.join(dict.fromkeys(known))}." if known else ""
        message = f"{cause}{hint}{'' if hint.endswith('?') else '.'}{choices}"
        raise refusal(message, {kind: listed or known} if len(message) > MESSAGE_LENGTH else None)

    def _size(self, node: exp.Expr | None) -> int:
        if node is None:
            return 1
        if id(node) not in self._sizes:
            self._sizes[id(node)] = 1  # What a recursive CTE counts for inside itself.
            parts = [*node.iter_expressions(), *self._stands_for.get(id(node), ())]
            self._sizes[id(node)] = 1 + sum(map(self._size, parts))
        return self._sizes[id(node)]


def _renamed(columns: list[Output], node: exp.Expr, query: exp.Expr | None) -> list[Output]:
    """Apply the column names of an alias, as in `t(a, b)`."""
    if not (names := node.alias_column_names):
        return columns
    if len(names) == len(columns) or query is None:
        return [*zip(names, (definition for _, definition in columns), strict=False), *columns[len(names) :]]
    # USING changes the order of the columns behind a star, so it is not certain which ones keep their names.
    return [(name, query) for name in names]


def function_in(item: exp.Expr) -> exp.Expr | None:
    """Return the call, if an item of a FROM clause is a function."""
    return next((node for node in (item, item.this) if isinstance(node, exp.Anonymous | exp.Unnest)), None)


def function_name(function: exp.Expr) -> str:
    return "unnest" if isinstance(function, exp.Unnest) else function.name.lower()


def from_items(node: exp.Expr) -> Iterator[exp.Expr]:
    """Yield the tables, subqueries and functions that a SELECT reads from, also from joins in brackets."""
    clauses = [node.args.get("from_"), *(node.args.get("joins") or ())] if isinstance(node, exp.Select) else []
    for clause in filter(None, clauses):
        yield from _joined(clause.this)


def _joined(item: exp.Expr) -> Iterator[exp.Expr]:
    yield from _joined(item.this) if _brackets_a_join(item) else [item]
    for join in item.args.get("joins") or ():
        yield from _joined(join.this)


def _brackets_a_join(node: exp.Expr) -> bool:
    if not isinstance(node, exp.Subquery) or node.alias:
        return False
    inner = node.this
    return (
        isinstance(inner, exp.Table) or bool(isinstance(inner, exp.Subquery) and inner.alias) or _brackets_a_join(inner)
    )


def _is_from_item(node: exp.Expr) -> bool:
    if node.arg_key != "this" or node.parent is None or _brackets_a_join(node):
        return False
    return isinstance(node.parent, exp.From | exp.Join) or _brackets_a_join(node.parent)
