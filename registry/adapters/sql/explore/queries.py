"""Turns a model's SQL into the statement that is sent. Importing this loads sqlglot."""

from collections.abc import Callable

from sqlglot import exp

from registry.adapters.sql.explore.catalog import AllowList, Catalog
from registry.adapters.sql.explore.names import Names
from registry.adapters.sql.explore.parsing import parse_query, refusal, too_complex
from registry.adapters.sql.explore.writing import Writer, check_syntax

# What PostgreSQL's error quotes when a row is too large.
OVERSIZED = "oversized row"


def checked_query(
    sql: str, dialect: str, allowed: AllowList, read: Callable[[AllowList], Catalog], rows: int, row_bytes: int
) -> str:
    """Check a query and write it anew, to return at most `rows` rows. Raises `BusinessRefusal`.

    `read` is asked for the tables that the query may name, and only if its syntax passes.
    """
    try:
        tree = parse_query(sql, dialect)
        check_syntax(tree)
        while isinstance(tree, exp.Subquery) and not any(tree.args[name] for name in tree.args.keys() - {"this"}):
            tree = tree.this.pop()
        if not isinstance(tree, exp.Query) or not isinstance(tree.unnest(), exp.Select | exp.SetOperation):
            raise refusal("Only a query can be run, which begins with SELECT or WITH.")
        named = {table.name.lower() for table in tree.find_all(exp.Table)}
        catalog = read({name: allowed[name] for name in allowed if named & _spellings(name)})
        if not catalog.dialect.is_postgres:
            _limit(tree, rows)
        written = Writer(catalog.dialect, Names(tree, catalog, allowed)).sql(tree)
    except RecursionError:
        raise too_complex() from None
    return _limited_on_postgres(written, rows, row_bytes) if catalog.dialect.is_postgres else written


def _spellings(entry: str) -> set[str]:
    return {entry.lower(), entry.lower().partition(".")[2]}


def _limit(tree: exp.Query, rows: int) -> None:
    """Set the query's own LIMIT, as MySQL would drop the order of a subquery that a LIMIT is put around."""
    limit = tree.args.get("limit")
    # sqlglot reads SQLite's -1 as the word ALL.
    if limit and not isinstance(count := limit.args.get("expression") or limit.args.get("count"), exp.Var):
        count = count or exp.Literal.number(1)  # As in FETCH FIRST ROW ONLY.
        if not count.is_int or any(each.args.get("with_ties") for each in limit.find_all(exp.LimitOptions)):
            raise refusal("The last LIMIT must be a whole number. Put any other in a subquery.")
        wanted = int(count.to_py())
        rows = min(rows, wanted) if wanted >= 0 else rows
    tree.set("limit", exp.Limit(expression=exp.Literal.number(rows)))


def _limited_on_postgres(sql: str, rows: int, row_bytes: int) -> str:
    """Limit the rows, and fail on one that is too large. The driver would hold all of it, up to a gigabyte."""
    size = "pg_catalog.octet_length(CAST(ROW(result.*) AS text))"
    fits = f"CASE WHEN {size} <= {row_bytes} THEN true ELSE CAST('{OVERSIZED} ' || {size} AS boolean) END"
    return f"SELECT * FROM (SELECT * FROM ({sql}) AS query LIMIT {rows}) AS result WHERE {fits}"
