"""Reads calls by their ids where every step passes. Building the query would cost the ORM more than all the rest."""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections

from routing.calls.models import Call


def call_by_id(task_id: str) -> Call | None:
    return calls_by_id([task_id]).get(task_id)


def calls_by_id(task_ids: Collection[str]) -> dict[str, Call]:
    connection, (select, names, converters) = connections[DEFAULT_DB_ALIAS], _statement()
    with connection.cursor() as cursor:
        cursor.execute(f"{select} WHERE task_id IN ({', '.join(['%s'] * len(task_ids))})", list(task_ids))
        found = [list(row) for row in cursor.fetchall()]
    for row in found:
        for index, column, convert in converters:
            row[index] = convert(row[index], column, connection)
    return {call.pk: call for call in (Call.from_db(DEFAULT_DB_ALIAS, names, row) for row in found)}


@cache
def _statement() -> tuple[str, list[str], list[tuple[int, Any, Callable[..., Any]]]]:
    connection: Any = connections[DEFAULT_DB_ALIAS]
    table, fields = Call._meta.db_table, Call._meta.concrete_fields
    converters = [
        (index, column, convert)
        for index, column in enumerate(field.get_col(table) for field in fields)
        for convert in (*connection.ops.get_db_converters(column), *column.get_db_converters(connection))
    ]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    return f'SELECT {columns} FROM "{table}"', [field.attname for field in fields], converters
