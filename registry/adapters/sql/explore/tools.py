"""Runs the describe tool and the query tool."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from reach_base.problems import printable, suggestion
from registry.adapters.base import Params, Reply
from registry.adapters.errors import AdapterError, BusinessRefusal, NotSent
from registry.adapters.sql.database import Query
from registry.adapters.sql.explore.catalog import (
    AllowList,
    Catalog,
    Column,
    Row,
    Table,
    read_catalog,
    with_order_hidden,
)
from registry.adapters.sql.statement import Statement, parse

MAX_CATALOG_ROWS = 1_000_000

# A query's own fault, which the adapter otherwise takes for the database's: PostgreSQL ran out of memory or of
# temporary disk, or SQLite found a wrong name before it had read its schema.
_WRONG_QUERY = ("53200", "53400", "XX000", "SQLITE_SCHEMA")
_WRONG_RESULT = ("reply_too_large", "inexact_number", "unexpected_reply")


class Explorer:
    """One call's access to a database. `blank` has its limits, and `run` runs a statement in a transaction."""

    def __init__(self, dialect: str, blank: Query, run: Callable[[Query], Reply]) -> None:
        self._dialect, self._blank, self._run = dialect, replace(blank, read_only=True), run
        self.catalog = partial(read_catalog, dialect, self._read)

    def describe(self, allowed: AllowList, params: Params) -> Reply:
        catalog = self.catalog(allowed)
        tables = catalog.tables
        if wanted := params.get("table"):
            labels = [table.label for table in tables]
            if not (
                tables := [table for table in tables if wanted.lower() in (table.label.lower(), table.name.lower())]
            ):
                raise BusinessRefusal(f"There is no table {printable(wanted)}{suggestion(wanted, labels) or '.'}")
        note = f"Not in the database, or not readable there: {printable(', '.join(catalog.missing), 300)}."
        return Reply(description_of(catalog, tables), note if catalog.missing else None, is_content=True)

    def query(self, allowed: AllowList, params: Params) -> Reply:
        from registry.adapters.sql.explore import names, queries

        blank = self._blank
        # One row more shows whether there were more.
        limits = {"rows": blank.max_rows + 1, "row_bytes": blank.reply_bytes}
        sql = queries.checked_query(params["sql"], self._dialect, allowed, self._catalog_for_query, **limits)
        try:
            return self._run(replace(blank, statement=Statement((sql,)), params={}, is_ad_hoc=True))
        except AdapterError as error:
            error.message = names.SUFFIX.sub("", error.message)
            if queries.OVERSIZED in error.message:
                error.message, error.code = "A row is too large. Ask for less.", "reply_too_large"
            raise _for_author(error) from None

    def _catalog_for_query(self, allowed: AllowList) -> Catalog:
        return with_order_hidden(self.catalog(allowed), self._read)

    def _read(self, statement: str, params: dict[str, Any]) -> list[Row]:
        return self._run(
            replace(self._blank, statement=parse(statement), params=params, max_rows=MAX_CATALOG_ROWS)
        ).value


def _for_author(error: AdapterError) -> AdapterError:
    """Make a refusal of a failure that the query caused.

    The model is then told to correct it, and it is neither retried nor counted against the service's breaker.
    """
    if error.code == "timeout" and not isinstance(error, NotSent):
        return BusinessRefusal("The query ran out of time. Narrow it with conditions, or join less.", code="timeout")
    if error.code in _WRONG_RESULT:
        return BusinessRefusal(error.message, code=error.code, status=error.status)
    if error.code in ("bad_statement", BusinessRefusal.code) or error.status in _WRONG_QUERY:
        return BusinessRefusal(error.message, code="bad_statement", status=error.status)
    return error


def description_of(catalog: Catalog, tables: list[Table]) -> dict[str, Any]:
    """Describe some of a catalog's tables. A foreign key is mentioned only if its target is in the catalog."""
    key = catalog.dialect.key
    targets = {
        (key(table.schema), key(table.name), key(column.name)): f"{table.label}.{column.name}"
        for table in catalog.tables
        for column in table.columns
    }

    def about(column: Column, table: Table) -> str:
        target = targets.get(tuple(map(key, column.references or ())))  # type: ignore[arg-type]
        keys = ["primary key" if column.name in table.primary_key else "", f"references {target}" if target else ""]
        return "; ".join(filter(None, [column.type, *keys, column.comment]))

    described = [
        {"name": table.label}
        | ({"comment": table.comment} if table.comment else {})
        | {"columns": {column.name: about(column, table) for column in table.columns}}
        for table in tables
    ]
    return {"database": catalog.dialect.title, "tables": described}
