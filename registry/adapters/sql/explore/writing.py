"""Writes the SQL that is sent, from a query's tree. Whatever has no form here is refused.

sqlglot's own generator is not used. It writes whatever it has parsed, and adapts it in ways that change answers,
such as NUMERIC to REAL on SQLite.
"""

import re
from collections.abc import Iterator
from typing import Any

from sqlglot import exp

from reach_base.problems import printable, suggestion
from registry.adapters.sql.explore.catalog import Column, Table
from registry.adapters.sql.explore.dialects import POSTGRES_SYNTAX, Dialect, words
from registry.adapters.sql.explore.names import Names, Source, function_in, function_name
from registry.adapters.sql.explore.parsing import FIRST, LEADS, WORDS, refusal

_OPERATORS = {
    exp.And: "AND",
    exp.Or: "OR",
    exp.Xor: "XOR",
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.NullSafeEQ: "IS NOT DISTINCT FROM",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.IntDiv: "DIV",
    exp.Pow: "^",
    exp.DPipe: "||",
    exp.BitwiseAnd: "&",
    exp.BitwiseOr: "|",
    exp.BitwiseXor: "#",
    exp.BitwiseLeftShift: "<<",
    exp.BitwiseRightShift: ">>",
    exp.Glob: "GLOB",
    exp.SimilarTo: "SIMILAR TO",
    exp.RegexpLike: "~",
    exp.RegexpILike: "~*",
    exp.Escape: "ESCAPE",
    exp.Overlaps: "OVERLAPS",
    exp.JSONExtract: "->",
    exp.JSONExtractScalar: "->>",
    exp.JSONBExtract: "#>",
    exp.JSONBExtractScalar: "#>>",
    exp.JSONBContainsTopKey: "?",
    exp.JSONBContainsAnyTopKeys: "?|",
    exp.JSONBContainsAllTopKeys: "?&",
    exp.ArrayContainsAll: "@>",
    exp.ArrayContainedBy: "<@",
    exp.ArrayOverlaps: "&&",
    exp.IntervalSpan: "TO",
}
_OWN_OPERATORS: dict[str, dict[type, str]] = {
    "postgres": {},
    "mysql": {exp.NullSafeEQ: "<=>", exp.RegexpLike: "REGEXP", exp.BitwiseXor: "^"},
    "sqlite": {exp.NullSafeEQ: "IS", exp.NullSafeNEQ: "IS NOT", exp.RegexpLike: "REGEXP", exp.BitwiseXor: "^"},
}

_MATCHES = (exp.Glob, exp.SimilarTo, exp.RegexpLike, exp.RegexpILike)

_ENDING = "| {order}| {limit}| {offset}"
# How each node is written. Between bars are pieces that are left out unless the node has the parts that they name.
# A node with a part that its form does not name is refused. `{name:0}` stands for a part that is written elsewhere,
# or not at all.
_FORMS: dict[type, str] = {
    exp.Select: "{with_} |SELECT| {distinct}| {expressions}| {from_}|{joins}| {where}| {group}| {having}"
    "| WINDOW {windows}" + _ENDING,
    **{
        kind: "{with_} |{this} " + kind.key.upper() + "| ALL{all:0}| {expression}|{distinct:0}" + _ENDING
        for kind in (exp.Union, exp.Intersect, exp.Except)
    },
    exp.With: "WITH| RECURSIVE{recursive:0}| {expressions}",
    exp.CTE: "{alias} AS| MATERIALIZED{materialized:0}| ({this})",
    exp.Subquery: "{with_} |({this})| AS {alias}|{joins}" + _ENDING,
    exp.From: "FROM {this}",
    exp.Join: " {method}| {side}| {kind}| JOIN {this}| ON {on}| USING ({using})",
    exp.Table: "{this}|{db:0}| WITH ORDINALITY{ordinality:0}| AS {alias}|{joins}",
    exp.Lateral: "LATERAL {this}| WITH ORDINALITY{ordinality:0}| AS {alias}",
    exp.Unnest: "UNNEST({expressions})| WITH ORDINALITY{offset:0}| AS {alias}",
    exp.Values: "(VALUES {expressions})| AS {alias}",
    exp.TableAlias: "{this}|({columns})",
    exp.Where: "WHERE {this}",
    exp.Group: "GROUP BY {expressions}| WITH ROLLUP{rollup:0}",
    exp.Rollup: "ROLLUP ({expressions})",
    exp.Cube: "CUBE ({expressions})",
    exp.GroupingSets: "GROUPING SETS ({expressions})",
    exp.Having: "HAVING {this}",
    exp.Order: "{this} |ORDER BY {expressions}",
    exp.Ordered: "{this}| DESC{desc:0}|{nulls_first:0}",
    exp.Limit: "{this} |LIMIT {expression}",
    exp.Offset: "OFFSET {expression}",
    exp.Fetch: "FETCH FIRST|{direction:0}| {count}| ROWS {limit_options}",
    exp.LimitOptions: "{rows:0}|{with_ties:0}",
    exp.Distinct: "DISTINCT| ON {on}| {expressions}",
    exp.Alias: "{this} AS {alias}",
    exp.Column: "{this}|{table}|{db:0}",
    exp.Star: "*",
    exp.Identifier: "{this}|{quoted:0}",
    exp.Var: "{this}",
    exp.Literal: "{this}|{is_string:0}",
    **dict.fromkeys((exp.RawString, exp.ByteString, exp.National), "{this}"),
    exp.HexString: "{this}|{is_bit:0}",
    exp.Boolean: "{this}",
    exp.Null: "NULL",
    exp.CurrentDate: "CURRENT_DATE",
    exp.CurrentTime: "CURRENT_TIME",
    exp.CurrentTimestamp: "CURRENT_TIMESTAMP",
    exp.Localtime: "LOCALTIME",
    exp.Localtimestamp: "LOCALTIMESTAMP",
    exp.Interval: "INTERVAL {this}| {unit}",
    exp.Paren: "({this})",
    exp.Tuple: "(|{expressions}|)",
    exp.Array: "ARRAY[|{expressions}|]",
    exp.Bracket: "{this}[{expressions}]|{source_offset:0}",
    exp.Slice: "{this}|:|{expression}",
    **dict.fromkeys(_OPERATORS, "{this} {operator} {expression}|{typed:0}|{safe:0}"),
    **dict.fromkeys(_MATCHES, "{this} {operator} {expression}|{negate:0}"),
    exp.MatchAgainst: "{expressions} @@ {this}",
    exp.Not: "{word} {this}",
    exp.Neg: "- {this}",
    exp.Pos: "+ {this}",
    exp.BitwiseNot: "~ {this}",
    exp.Is: "{this} IS| NOT{negate:0}| {expression}",
    exp.Like: "{this}| NOT{negate:0}| LIKE {expression}",
    exp.ILike: "{this}| NOT{negate:0}| ILIKE {expression}",
    exp.Between: "{this}| NOT{negate:0}| BETWEEN| SYMMETRIC{symmetric:0}| {low} AND {high}",
    exp.In: "{this}| NOT{negate:0}| IN |{query}|({expressions})",
    exp.Exists: "EXISTS ({this})",
    exp.Any: "ANY ({this})",
    exp.All: "ALL ({this})",
    exp.Case: "CASE| {this}| {ifs}| ELSE {default}| END",
    exp.If: "WHEN {this} THEN {true}",
    exp.Collate: "{this} COLLATE {expression}",
    exp.AtTimeZone: "{this} AT TIME ZONE {zone}|{session_zone:0}",
    exp.Anonymous: "{this}|{expressions}",
    exp.Kwarg: "{this} => {expression}",
    exp.Cast: "CAST({this} AS {to})",
    exp.Extract: "EXTRACT({this} FROM {expression})|{uses_session_timezone:0}|{zero_based_dow:0}",
    exp.Substring: "SUBSTRING({this}| FROM {start}| FOR {length}|)",
    exp.StrPosition: "POSITION({substr} IN {this})",
    exp.Trim: "TRIM(|{position} |{expression} |FROM {from:0}|{this})",
    exp.GroupConcat: "GROUP_CONCAT({this}| SEPARATOR {separator}|)",
    exp.Concat: "CONCAT({expressions})|{safe:0}",
    exp.Filter: "{this} FILTER ({expression})",
    exp.WithinGroup: "{this} WITHIN GROUP ({expression})",
    exp.Window: "{this} {link} (|{alias} |PARTITION BY {partition_by} |{order} |{spec}|)|{over:0}",
    exp.WindowSpec: "{kind} BETWEEN {start}| {start_side}| AND {end}| {end_side}| EXCLUDE {exclude}",
}
_PART = re.compile(r"{(\w+)(:0)?}")
_SEPARATORS = {"joins": "", "ifs": " "}
# All the words that are copied from a tree: of joins, windows and TRIM, and the units of time.
_KEYWORDS = words("""
    natural left right full inner outer cross all both leading trailing
    rows range groups unbounded preceding following current row group ties no others
    millennium century decade year quarter month week day hour minute second microsecond millisecond
    microseconds milliseconds years months days hours minutes seconds
    epoch dow doy isodow isoyear julian timezone timezone_hour timezone_minute
    year_month day_hour day_minute day_second hour_minute hour_second minute_second
    day_microsecond hour_microsecond minute_microsecond second_microsecond
""")
_NUMBER = re.compile(r"[0-9]+\.?[0-9]*(?:[eE][+-]?[0-9]+)?")
# Text that a mode of MySQL would read otherwise, or that the adapter would take for a way out of the transaction.
_NEEDS_HEX = re.compile(r"[\\\0]|/\*|OUTFILE|DUMPFILE", re.IGNORECASE)
_INCOMPARABLE = re.compile(r"(json|xml|point|line|lseg|box|path|polygon|circle)(\[\])*")
_CLAUSES = {"locks": "FOR UPDATE or FOR SHARE", "into": "INTO", "sample": "TABLESAMPLE", "hints": "An index hint"}


def check_syntax(tree: exp.Expr) -> None:
    """Refuse a tree with any node or part that has no form, and any reference to a whole row."""
    for node in tree.walk(prune=_is_type):
        if _is_type(node):
            continue
        if isinstance(node, exp.Column) and not all(
            isinstance(part, exp.Identifier | exp.Star) for part in node.iter_expressions()
        ):
            raise refusal("A dot must stand between the names of a table and a column.")
        if isinstance(node, exp.DML | exp.DDL):
            raise refusal("Only a query can be run. Nothing can be changed with this tool.")
        if isinstance(node, exp.Dot):
            raise refusal("A function with a schema, or a field of a row, cannot be used. Name a table's column.")
        if type(node) not in _FORMS:
            raise refusal(f"{_spoken(type(node).__name__)} cannot be used here.")
        named = {name for name, _ in _PART.findall(_FORMS[type(node)])}
        for name, value in node.args.items():
            if value and name not in named:
                raise refusal(f"{_CLAUSES.get(name) or f'{_spoken(type(node).__name__)} with {name}'} cannot be used.")
        if any(node.args.get(name) in (None, []) for name in node.required_args):
            raise refusal(f"The query has a syntax error: {_spoken(type(node).__name__)} is incomplete.")
        if isinstance(node, exp.Select) and not node.selects and not isinstance(node.parent, exp.Exists):
            raise refusal("A SELECT must name at least one column.")
        if isinstance(node, exp.Table) and not isinstance(node.this, exp.Identifier | exp.Anonymous):
            raise refusal("Only a table, a subquery or a function can follow FROM or JOIN.")
        if isinstance(node, exp.Star) and not _is_plain_star(node):
            raise refusal("A whole row cannot be used as a value. Name its columns, or write count(*).")


def _is_type(node: exp.Expr) -> bool:
    """A type is written from its own words, whatever sqlglot has made of them."""
    return isinstance(node, exp.DataType) and type(node) not in _FORMS


def _comparable(table: Table) -> list[str]:
    """List the columns that can be sorted and grouped by."""
    return [column.name for column in table.columns if not _INCOMPARABLE.fullmatch(column.type)]


def _grouping_terms(terms: list[exp.Expr]) -> Iterator[exp.Expr]:
    for term in terms:
        is_list = isinstance(term, exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple)
        yield from _grouping_terms(term.expressions) if is_list else [term]


def _spoken(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).upper()


def _is_plain_star(star: exp.Star) -> bool:
    holder = star.parent
    if isinstance(holder, exp.Anonymous):
        return function_name(holder) == "count" and len(holder.expressions) == 1
    item = holder if isinstance(holder, exp.Column) and star.arg_key == "this" else star
    return isinstance(item.parent, exp.Select) and item.arg_key == "expressions"


class Writer:
    """Writes a tree that has passed `check_syntax`. A node with a method of its name is written by that."""

    def __init__(self, dialect: Dialect, names: Names) -> None:
        self._dialect, self._names, self._quote = dialect, names, dialect.quote

    def sql(self, node: exp.Expr) -> str:
        key = "datatype" if _is_type(node) else node.key
        return getattr(self, f"_{key}", self._filled)(node)

    def _filled(self, node: exp.Expr, **written: str | bool) -> str:
        """Fill in a node's form. Parts that are `written` take the place of its own."""
        if type(node) in _OPERATORS:
            written["operator"] = self._operator_of(node)
        parts, pieces = node.args | written, []

        def text(found: re.Match[str]) -> str:
            name = found[1]
            return "" if found[2] else str(written[name]) if name in written else self._part(name, parts[name])

        for piece in _FORMS[type(node)].split("|"):
            if all(parts.get(name) for name, _ in _PART.findall(piece)):
                pieces.append(_PART.sub(text, piece))
        return "".join(pieces)

    def _part(self, name: str, value: Any) -> str:
        if isinstance(value, list):
            return _SEPARATORS.get(name, ", ").join([self.sql(item) for item in value])
        if isinstance(value, exp.Expr):
            return self.sql(value)
        if not _KEYWORDS.issuperset(str(value).lower().split()):
            raise refusal(f"{printable(str(value))} cannot be used here.")
        return str(value).upper()

    # Queries and tables.

    def _select(self, node: exp.Select) -> str:
        in_result = not node.find_ancestor(exp.CTE, exp.From, exp.Join)
        outputs = [
            self.sql(each)
            + (f" AS {self._quote(self._names.output_name(each))}" if self._needs_name(each, in_result) else "")
            for each in node.selects
        ]
        return self._filled(node, expressions=", ".join(outputs))

    def _needs_name(self, output: exp.Expr, in_result: bool) -> bool:
        """Whether the database might call an output column something else than the query's own text would have it."""
        if isinstance(output, exp.Column) and not output.is_star:
            return self._dialect.is_mysql or self._names.columns[id(output)][1] != output.name
        # PostgreSQL goes by the names of functions and columns, which are kept.
        return not (isinstance(output, exp.Alias | exp.Star | exp.Column) or (in_result and self._dialect.is_postgres))

    def _union(self, node: exp.SetOperation) -> str:
        return self._filled(node, all=not node.args.get("distinct"))

    _intersect = _except = _union

    def _subquery(self, node: exp.Subquery) -> str:
        # sqlglot adds these brackets to show that SQLite, which takes none, goes from left to right.
        is_added = isinstance(node.parent, exp.Intersect) and node.arg_key == "this" and self._dialect.name == "sqlite"
        return self.sql(node.this) if is_added and isinstance(node.this, exp.SetOperation) else self._filled(node)

    def _limit(self, node: exp.Limit) -> str:
        is_sqlites_all = self._dialect.name == "sqlite" and isinstance(node.expression, exp.Var)
        return "LIMIT -1" if is_sqlites_all else self._filled(node)

    def _cte(self, node: exp.CTE) -> str:
        columns = self._part("columns", node.args["alias"].columns)
        return self._filled(node, alias=self._quote(self._names.ctes[id(node)]) + (f"({columns})" if columns else ""))

    def _join(self, node: exp.Join) -> str:
        return f", {self.sql(node.this)}" if node.meta.get(FIRST) == "," else self._filled(node)

    def _table(self, node: exp.Table) -> str:
        source = self._source(node)
        if function_in(node):
            return self._filled(node)
        read = self._projection(source.table) if source.table else self._quote(source.cte)
        return self._filled(
            node, this=read, **({} if node.args.get("alias") else {"alias": self._quote(source.sent_as)})
        )

    def _tablealias(self, node: exp.TableAlias) -> str:
        assert node.parent
        source = self._source(node.parent)
        # Given all their names, a function's columns are those that were resolved, whatever the database would choose.
        is_function = self._dialect.is_postgres and function_in(node.parent)
        columns = {"columns": ", ".join(self._quote(name) for name, _ in source.columns)} if is_function else {}
        return self._filled(node, this=self._quote(source.sent_as), **columns)

    def _source(self, node: exp.Expr) -> Source:
        if id(node) not in self._names.sources:
            raise refusal("A table, a join in brackets or an alias stands where it cannot be resolved.")
        return self._names.sources[id(node)]

    def _projection(self, table: Table) -> str:
        """Write the subquery that stands for a table."""
        columns = ", ".join(map(self._stored_column, table.columns))
        ending = (
            f" IGNORE INDEX ({', '.join(map(self._quote, table.ignored_indexes))})" if table.ignored_indexes else ""
        )
        if table.needs_sorting and (order := table.primary_key or _comparable(table)):
            ending += f" ORDER BY {', '.join(map(self._quote, order))}"
        # A condition that ran inside could quote, in an error, a row that a view leaves out or an index puts first.
        if table.is_view or table.needs_sorting:
            ending += f" {self._dialect.fence}"
        return f"(SELECT {columns} FROM {self._quote(table.schema)}.{self._quote(table.name)}{ending})"

    def _stored_column(self, column: Column) -> str:
        name = self._quote(column.name)
        # MySQL would send only six digits.
        is_rounded = self._dialect.is_mysql and column.type.partition(" ")[0] == "float"
        return f"CAST({name} AS DOUBLE) AS {name}" if is_rounded else name

    def _group(self, node: exp.Group) -> str:
        terms = [self._part("expressions", node.expressions), *self._dependent_columns(node)]
        return self._filled(node, expressions=", ".join(terms))

    def _dependent_columns(self, group: exp.Group) -> Iterator[str]:
        """Group by the other columns of a table whose key is grouped by. PostgreSQL infers that for no subquery."""
        if not (self._dialect.is_postgres and isinstance(select := group.parent, exp.Select)):
            return
        grouped: dict[Source, set[str]] = {}
        for source, name in (self._grouped_column(term, select) for term in group.expressions):
            if source:
                grouped.setdefault(source, set()).add(name)
        # A column of a ROLLUP or its like must stay null in the subtotals.
        listed = {self._grouped_column(term, select) for term in _grouping_terms(group.expressions)}
        for source, names in grouped.items():
            if source.table and source.table.primary_key and names.issuperset(source.table.primary_key):
                for name in _comparable(source.table):
                    if name in source.used and (source, name) not in listed:
                        yield f"{self._quote(source.sent_as)}.{self._quote(name)}"

    def _grouped_column(self, term: exp.Expr, select: exp.Select) -> tuple[Source | None, str]:
        """Find the column that a term of GROUP BY names, also by its position or alias."""
        term = term.unnest()
        source, name = self._names.columns.get(id(term), (None, ""))
        if term.is_int and 0 < term.to_py() <= len(select.selects):
            term = select.selects[term.to_py() - 1]
        elif name and not source:
            term = next((each for each in select.selects if each.alias == name), term)
        return self._names.columns.get(id(term.unalias()), (None, ""))

    def _ordered(self, node: exp.Ordered) -> str:
        first = bool(node.args.get("nulls_first"))
        by_default = bool(node.args.get("desc")) == self._dialect.is_postgres
        return self._filled(node) + ("" if first == by_default else " NULLS FIRST" if first else " NULLS LAST")

    def _limitoptions(self, node: exp.LimitOptions) -> str:
        return "WITH TIES" if node.args.get("with_ties") else "ONLY"

    # Names and values.

    def _column(self, node: exp.Column) -> str:
        source, name = self._names.columns[id(node)]
        own = "*" if node.is_star else self._quote(name)
        # MariaDB finds a subquery's column ambiguous once several windows have used it.
        is_qualified = node.table or name != node.name or (self._dialect.is_mysql and self._names.is_unambiguous(node))
        return f"{self._quote(source.sent_as)}.{own}" if source and is_qualified else own

    def _identifier(self, node: exp.Identifier) -> str:
        if not isinstance(node.parent, exp.Alias | exp.TableAlias | exp.Join | exp.Window | exp.Collate):
            raise refusal(f"The name {printable(node.name)} cannot be resolved.")
        if node.arg_key == "this" and node.parent.arg_key != "windows":
            raise refusal(f"The name {printable(node.name)} cannot be resolved.")
        return self._quote(node.name)

    def _var(self, node: exp.Var) -> str:
        is_name = (type(node.parent), node.arg_key) in ((exp.Collate, "expression"), (exp.Kwarg, "this"))
        return self._quote(self._dialect.key(node.name, False)) if is_name else self._part("this", node.name)

    def _literal(self, node: exp.Literal) -> str:
        if node.is_string:
            return self._text(node)
        if not _NUMBER.fullmatch(node.name):
            raise refusal(f"{printable(node.name)} is not a number.")
        return node.name

    def _text(self, node: exp.Expr) -> str:
        if self._dialect.is_mysql and _NEEDS_HEX.search(node.name):
            return ("" if node.arg_key == "separator" else "_utf8mb4 ") + f"X'{node.name.encode().hex()}'"
        if "\0" in node.name:
            raise refusal("Text may not hold a NUL character.")
        return "'" + node.name.replace("'", "''") + "'"

    _rawstring = _bytestring = _text

    def _national(self, node: exp.National) -> str:
        # On PostgreSQL it has a type of its own, which ignores trailing spaces.
        return ("N" if self._dialect.is_postgres else "") + self._text(node)

    def _hexstring(self, node: exp.HexString) -> str:
        if not re.fullmatch(r"[0-9A-Fa-f]*", node.name):
            raise refusal(f"{printable(node.name)} is not hexadecimal.")
        # To MariaDB, 0x31 can be the number 49, and X'31' is the text 1.
        return f"0x{node.name}" if node.meta.get(FIRST, "").startswith("0") else f"X'{node.name}'"

    def _boolean(self, node: exp.Boolean) -> str:
        return "TRUE" if node.this else "FALSE"

    # Operators and functions.

    def _operator_of(self, node: exp.Expr) -> str:
        operator = _OWN_OPERATORS[self._dialect.name].get(type(node)) or _OPERATORS[type(node)]
        return ("NOT " if operator[0].isalpha() else "!") + operator if node.args.get("negate") else operator

    def _not(self, node: exp.Not) -> str:
        return self._filled(node, word=node.meta.get(FIRST, "NOT"))

    def _in(self, node: exp.In) -> str:
        return self._filled(node) + ("" if node.expressions or node.args.get("query") else "()")

    def _any(self, node: exp.Any | exp.All) -> str:
        inner = node.this
        is_bracketed = isinstance(inner, exp.Paren | exp.Subquery | exp.Tuple)
        return f"{node.key.upper()} {self.sql(inner)}" if is_bracketed else self._filled(node)

    _all = _any

    def _anonymous(self, node: exp.Anonymous) -> str:
        name, dialect = function_name(node), self._dialect
        is_table = isinstance(node.parent, exp.Table) and name in dialect.table_functions
        if not (name in dialect.functions or is_table):
            hint = suggestion(name, dialect.functions, cutoff=0.75) or "."
            raise refusal(f"The function {printable(name)} is not among those allowed on {dialect.title}{hint}")
        # Or a function of the same name in another schema could fit the arguments better.
        schema = "pg_catalog." if dialect.is_postgres and name not in POSTGRES_SYNTAX else ""
        return f"{schema}{name}({self._part('expressions', node.expressions)})"

    def _cast(self, node: exp.Cast) -> str:
        if not node.to.meta.get(LEADS):
            return self._filled(node)
        if not isinstance(node.this, exp.Literal):
            raise refusal("Put brackets around a literal such as DATE '2026-01-31' before casting it.")
        return f"{self.sql(node.to)} {self.sql(node.this)}"

    def _datatype(self, node: exp.DataType) -> str:
        # MySQL's operator BINARY is read as a cast.
        written = node.meta.get(WORDS, "binary" if node.is_type("binary") else "")
        if not (isinstance(node.parent, exp.Cast) and self._dialect.types.fullmatch(written)):
            raise refusal(f"A value cannot be cast to {printable(written) or 'that type'} here.")
        return written

    def _trim(self, node: exp.Trim) -> str:
        return self._filled(node, **{"from": bool(node.args.get("position") or node.args.get("expression"))})

    def _window(self, node: exp.Window) -> str:
        is_call = bool(node.args.get("over"))
        if is_call and node.alias and not any(node.args.get(name) for name in ("partition_by", "order", "spec")):
            return f"{self.sql(node.this)} OVER {self.sql(node.args['alias'])}"
        return self._filled(node, link="OVER" if is_call else "AS")

    def _windowspec(self, node: exp.WindowSpec) -> str:
        return self._filled(node) if node.args.get("end") else self._filled(node, end="CURRENT ROW")
