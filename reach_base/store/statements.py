"""Rows and statements for the path of a call, where the ORM's own work would cost more than the database's."""

import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections, models, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.base import ModelState

from reach_base.batching import Batcher
from reach_base.event_loop import inline_or_thread, on_loop, will_block

M = TypeVar("M", bound=models.Model)
# For the values that need it, their index and the function that converts them.
Converters = list[tuple[int, Callable[[Any], Any]]]

# The drivers take these fields' values as they are.
_AS_IS = (models.CharField, models.TextField, models.BooleanField, models.BinaryField, models.IntegerField)
# The most that SQLite takes before version 3.32.
_VALUES_A_STATEMENT = 999


class Statement(NamedTuple):
    """An INSERT or UPDATE that is expected to change one row."""

    sql: str
    values: list[Any]
    # Called in the same transaction if it changed none.
    otherwise: Callable[[], object] | None = None

    def execute(self) -> bool:
        """Run it on this thread's connection, and say whether it changed a row."""
        with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
            cursor.execute(self.sql, self.values)
            changed = cursor.rowcount > 0
        if self.otherwise and not changed:
            self.otherwise()
        return changed


class OffTheLoop(BaseDatabaseWrapper):
    """Tells the event loop of each use of the database, so that the work moves to a thread or fails."""

    def ensure_connection(self) -> None:
        will_block()
        super().ensure_connection()

    def cursor(self) -> Any:
        will_block()
        return super().cursor()


def new(model: type[M], **values: Any) -> M:
    """Like `model(**values)` for a model without relations. That works out every default again, and sends signals."""
    constants, makers = _defaults(model)
    if unknown := values.keys() - constants.keys():
        raise TypeError(f"{model.__name__} has no field {min(unknown)}")
    return _instance(model, constants | {name: make() for name, make in makers if name not in values} | values)


def changed_copy(row: M, changes: Mapping[str, Any]) -> M:
    return _instance(type(row), {**vars(row), **changes})


def inserting(
    row: models.Model, only_if: str = "", *values: Any, otherwise: Callable[[], object] | None = None
) -> Statement:
    """Inserts the row, unless a unique index refuses it, or the SQL condition `only_if` is false for `values`."""
    sql, names, converters = _insert_statement(type(row), only_if)
    return Statement(sql, _prepared([*map(vars(row).__getitem__, names), *values], converters), otherwise)


def updating(
    model: type[models.Model],
    where: Mapping[str, Any],
    changes: Mapping[str, Any],
    otherwise: Callable[[], object] | None = None,
) -> Statement:
    """Changes the row that still has the values in `where`."""
    sql, converters = _update_statement(model, tuple(where), tuple(changes))
    return Statement(sql, _prepared([*changes.values(), *where.values()], converters), otherwise)


def insert(row: models.Model) -> bool:
    return inserting(row).execute()


def update(model: type[models.Model], where: Mapping[str, Any], changes: Mapping[str, Any]) -> bool:
    return updating(model, where, changes).execute()


def execute_all(statements: Iterable[Statement]) -> None:
    """Run the statements in order, inside the caller's transaction. Neighbours with the same SQL go in one batch."""
    for sql, group in groupby(statements, attrgetter("sql")):
        batch = list(group)
        with transaction.atomic(), connections[DEFAULT_DB_ALIAS].cursor() as cursor:
            cursor.executemany(sql, [each.values for each in batch])
            transaction.set_rollback(missed := cursor.rowcount < len(batch))
        # Only one by one does it show which of them changed no row.
        for each in batch if missed else ():
            each.execute()


def first_value(sql: str, values: Sequence[Any] = ()) -> Any:
    """The first column of the first row, for a query that an index answers.

    SQLite's readers wait for nobody, so there the event loop may ask too.
    """
    if on_loop() and not settings.REACH_CLUSTER:
        try:
            found = _reader_for_loop().execute(for_sqlite(sql), values).fetchall()
            return found[0][0] if found else None
        except sqlite3.Error:
            pass  # Django's connection, on a thread, waits for it or reports it.
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        cursor.execute(sql, values)
        row = cursor.fetchone()
    return row and row[0]


def select(sql: str, values: Sequence[Any] = ()) -> list[Any]:
    """The rows of a query, as tuples of what the driver gives."""
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        cursor.execute(sql, values)
        return cursor.fetchall()


def execute_for_rows(sql: str, rows: Sequence[Sequence[Any]]) -> None:
    """Run a statement with `rows` as the list that `VALUES {rows}` stands for in it.

    Unlike `executemany`, it does not hand the interpreter to another thread after each row.
    """
    size = _VALUES_A_STATEMENT // len(rows[0]) if rows else 1
    for start in range(0, len(rows), size):
        part = rows[start : start + size]
        marks = ",".join([f"({','.join(['%s'] * len(part[0]))})"] * len(part))
        Statement(sql.format(rows=marks), [value for row in part for value in row]).execute()


async def afirst_value(sql: str, values: tuple[Any, ...] = ()) -> Any:
    """`first_value` for the event loop, of a query that gives one row at most.

    PostgreSQL is asked many callers' queries at once, and never before they came.
    """
    if settings.REACH_CLUSTER:
        return await _reader.ado((sql, values))
    return await inline_or_thread(first_value, sql, values)


def _first_values(queries: list[tuple[str, tuple[Any, ...]]]) -> list[Any]:
    distinct = list(dict.fromkeys(queries))
    subqueries = ", ".join(f"({sql})" for sql, _ in distinct)
    (row,) = select(f"SELECT {subqueries}", [value for _, values in distinct for value in values])
    found = dict(zip(distinct, row, strict=True))
    return [found[query] for query in queries]


_reader = Batcher("reader", _first_values)


def release_connection() -> None:
    """Give a PostgreSQL connection back to its pool before any wait. A SQLite thread keeps its own."""
    if settings.REACH_CLUSTER and not on_loop() and not (own := connections[DEFAULT_DB_ALIAS]).in_atomic_block:
        own.close()


@cache
def for_sqlite(sql: str) -> str:
    return sql.replace("%s", "?")


@cache
def _reader_for_loop() -> sqlite3.Connection:
    return sqlite3.connect(_dialect().settings_dict["NAME"], timeout=0, isolation_level=None, check_same_thread=False)


@cache
def _dialect() -> BaseDatabaseWrapper:
    """A connection that is never opened. Fields ask it how the database wants their values."""
    return connections.create_connection(DEFAULT_DB_ALIAS)


def _prepared(values: list[Any], converters: Converters) -> list[Any]:
    for index, convert in converters:
        if values[index] is not None:
            values[index] = convert(values[index])
    return values


def _instance(model: type[M], values: dict[str, Any]) -> M:
    row = model.__new__(model)
    row.__dict__ = values
    row._state = ModelState()
    return row


@cache
def _defaults(model: type[models.Model]) -> tuple[dict[str, Any], list[tuple[str, Callable[[], Any]]]]:
    fields = model._meta.concrete_fields
    makers = [(field.attname, field.default) for field in fields if field.has_default() and callable(field.default)]
    return {field.attname: field.get_default() for field in fields}, makers


@cache
def _insert_statement(model: type[models.Model], only_if: str) -> tuple[str, list[str], Converters]:
    fields = [field for field in model._meta.concrete_fields if field is not model._meta.auto_field]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    marks = ", ".join("%s" for _ in fields)
    source = f"SELECT {marks} WHERE {only_if}" if only_if else f"VALUES ({marks})"
    sql = f'INSERT INTO "{model._meta.db_table}" ({columns}) {source} ON CONFLICT DO NOTHING'
    return sql, [field.attname for field in fields], _converters(fields)


@cache
def _update_statement(
    model: type[models.Model], where: tuple[str, ...], changes: tuple[str, ...]
) -> tuple[str, Converters]:
    fields: list[Any] = [model._meta.get_field(name) for name in (*changes, *where)]
    pairs = [f'"{field.column}" = %s' for field in fields]
    assignments, conditions = ", ".join(pairs[: len(changes)]), " AND ".join(pairs[len(changes) :])
    return f'UPDATE "{model._meta.db_table}" SET {assignments} WHERE {conditions}', _converters(fields)


def _converters(fields: Sequence[Any]) -> Converters:
    return [(index, convert) for index, field in enumerate(fields) if (convert := _converter(field))]


def _converter(field: Any) -> Callable[[Any], Any] | None:
    """What makes a field's value into the driver's, or None if the driver takes it as it is."""
    if isinstance(field, models.DateTimeField):
        return None if settings.REACH_CLUSTER else _sqlite_time
    return None if isinstance(field, _AS_IS) else partial(field.get_db_prep_value, connection=_dialect())


def _sqlite_time(at: datetime) -> str:
    """As Django writes it, which takes it ten times as long."""
    return at.astimezone(UTC).isoformat(" ").removesuffix("+00:00")
