"""Statements for the hot path, where the ORM's query building would cost more than the database's work."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, models


def insert(row: models.Model) -> bool:
    """Insert the row, unless a unique index refuses it."""
    sql, fields = _insert_statement(type(row))
    return _execute(sql, fields, [getattr(row, field.attname) for field in fields])


def update(model: type[models.Model], where: Mapping[str, Any], changes: Mapping[str, Any]) -> bool:
    """Change the row that still has the values in `where`, and say whether there was one."""
    sql, fields = _update_statement(model, tuple(where), tuple(changes))
    return _execute(sql, fields, [*changes.values(), *where.values()])


def first_value(sql: str, values: Sequence[Any] = ()) -> Any:
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        cursor.execute(sql, values)
        row = cursor.fetchone()
    return row and row[0]


def release_connection() -> None:
    """Give a PostgreSQL connection back to its pool before any wait. A SQLite thread keeps its own."""
    connection = connections[DEFAULT_DB_ALIAS]
    if connection.vendor == "postgresql" and not connection.in_atomic_block:
        connection.close()


def _execute(sql: str, fields: list[Any], values: list[Any]) -> bool:
    connection = connections[DEFAULT_DB_ALIAS]
    prepared = [
        value if value is None or isinstance(field, _AS_IS) else field.get_db_prep_value(value, connection)
        for field, value in zip(fields, values, strict=True)
    ]
    with connection.cursor() as cursor:
        cursor.execute(sql, prepared)
        return bool(cursor.rowcount)


_AS_IS = (models.CharField, models.TextField, models.BooleanField, models.BinaryField, models.IntegerField)


@cache
def _insert_statement(model: type[models.Model]) -> tuple[str, list[Any]]:
    fields = [field for field in model._meta.concrete_fields if field is not model._meta.auto_field]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    marks = ", ".join("%s" for _ in fields)
    return f'INSERT INTO "{model._meta.db_table}" ({columns}) VALUES ({marks}) ON CONFLICT DO NOTHING', fields


@cache
def _update_statement(
    model: type[models.Model], where: tuple[str, ...], changes: tuple[str, ...]
) -> tuple[str, list[Any]]:
    fields: list[Any] = [model._meta.get_field(name) for name in (*changes, *where)]
    pairs = [f'"{field.column}" = %s' for field in fields]
    assignments, conditions = ", ".join(pairs[: len(changes)]), " AND ".join(pairs[len(changes) :])
    return f'UPDATE "{model._meta.db_table}" SET {assignments} WHERE {conditions}', fields
