"""Rows and statements for the hot path, where the ORM's own work would cost more than the database's."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.base import ModelState

from audit import shared_connections

M = TypeVar("M", bound=models.Model)
T = TypeVar("T")

# The drivers take these fields' values as they are.
_AS_IS = (models.CharField, models.TextField, models.BooleanField, models.BinaryField, models.IntegerField)


def new(model: type[M], **values: Any) -> M:
    """Like `model(**values)` for a model without relations. That works out every default again, and sends signals."""
    constants, makers = _defaults(model)
    if unknown := values.keys() - constants.keys():
        raise TypeError(f"{model.__name__} has no field {min(unknown)}")
    return _instance(model, constants | {name: make() for name, make in makers if name not in values} | values)


def changed_copy(row: M, changes: Mapping[str, Any]) -> M:
    return _instance(type(row), {**vars(row), **changes})


def insert(row: models.Model, only_if: str = "", *values: Any) -> bool:
    """Insert the row, unless a unique index refuses it, or the SQL condition `only_if` is false for `values`."""
    sql, names, converted = _insert_statement(type(row), only_if)
    return _write(sql, [*map(vars(row).__getitem__, names), *values], converted)


def update(model: type[models.Model], where: Mapping[str, Any], changes: Mapping[str, Any]) -> bool:
    """Change the row that still has the values in `where`, and say whether there was one."""
    sql, converted = _update_statement(model, tuple(where), tuple(changes))
    return _write(sql, [*changes.values(), *where.values()], converted)


def first_value(sql: str, values: Sequence[Any] = ()) -> Any:
    def fetch(connection: BaseDatabaseWrapper) -> Any:
        return _execute(connection, sql, values, lambda cursor: cursor.fetchone())

    own = connections[DEFAULT_DB_ALIAS]
    row = shared_connections.read(fetch) if shared_connections.can_stand_in_for(own) else fetch(own)
    return row and row[0]


def release_connection() -> None:
    """Give a PostgreSQL connection back to its pool before any wait. A SQLite thread keeps its own."""
    connection = connections[DEFAULT_DB_ALIAS]
    if connection.vendor == "postgresql" and not connection.in_atomic_block:
        connection.close()


def _write(sql: str, values: list[Any], converted: Mapping[int, Any]) -> bool:
    connection = connections[DEFAULT_DB_ALIAS]
    for index, field in converted.items():
        if values[index] is not None:
            values[index] = field.get_db_prep_value(values[index], connection)
    return _execute(connection, sql, values, lambda cursor: cursor.rowcount > 0)


def _execute(connection: BaseDatabaseWrapper, sql: str, values: Sequence[Any], outcome: Callable[[Any], T]) -> T:
    if connection.vendor != "sqlite" or connection.connection is None or connection.execute_wrappers:
        with connection.cursor() as cursor:
            cursor.execute(sql, values)
            return outcome(cursor)
    # Django's cursor takes longer than SQLite does.
    connection.validate_no_broken_transaction()
    with connection.wrap_database_errors:
        return outcome(connection.connection.execute(sql.replace("%s", "?"), values))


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
def _insert_statement(model: type[models.Model], only_if: str) -> tuple[str, list[str], dict[int, Any]]:
    fields = [field for field in model._meta.concrete_fields if field is not model._meta.auto_field]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    marks = ", ".join("%s" for _ in fields)
    source = f"SELECT {marks} WHERE {only_if}" if only_if else f"VALUES ({marks})"
    sql = f'INSERT INTO "{model._meta.db_table}" ({columns}) {source} ON CONFLICT DO NOTHING'
    return sql, [field.attname for field in fields], _to_convert(fields)


@cache
def _update_statement(
    model: type[models.Model], where: tuple[str, ...], changes: tuple[str, ...]
) -> tuple[str, dict[int, Any]]:
    fields: list[Any] = [model._meta.get_field(name) for name in (*changes, *where)]
    pairs = [f'"{field.column}" = %s' for field in fields]
    assignments, conditions = ", ".join(pairs[: len(changes)]), " AND ".join(pairs[len(changes) :])
    return f'UPDATE "{model._meta.db_table}" SET {assignments} WHERE {conditions}', _to_convert(fields)


def _to_convert(fields: Sequence[Any]) -> dict[int, Any]:
    return {index: field for index, field in enumerate(fields) if not isinstance(field, _AS_IS)}
