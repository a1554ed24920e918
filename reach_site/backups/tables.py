"""Copies every table of a store out of one database and into another, a row at a time.

The migrations say which tables there are, so none can be forgotten. Text that holds JSON stays text, so that no number
is ever parsed and written again.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any, NamedTuple

from django.core.management import CommandError
from django.db import DataError, IntegrityError, connection
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Field, Max, Model

from audit.history.chain import open_history
from audit.models import DataKey
from reach_base.store import master_keys
from reach_base.times import timestamp
from reach_site import schema
from reach_site.backups.archive import Contents, Table
from reach_site.store import location
from routing.calls.models import Process
from routing.files.models import Chunk

# The driver keeps what PostgreSQL has not yet taken, so each COPY is given only this many.
ROWS_A_COPY = 2000
CHUNKS_A_COPY = 8
# A store that has only been started has rows in these.
_FILLED_AT_START = (
    *("django_content_type", "auth_permission", "registry_registryversion", "calls_process"),
    *("audit_datakey", "audit_chainhead", "audit_follower", "audit_periodicjob"),
    *("audit_verification", "audit_foundfault"),
)


@contextmanager
def read_store(
    database: Any, applied: schema.Schema, as_of: datetime, left_out: Collection[str] = ()
) -> Iterator[Contents]:
    """Read a store, within a transaction that sees one moment. Tables in `left_out` are given without their rows."""
    models = schema.models_of(applied)
    if database.vendor == "postgresql":
        with database.cursor() as cursor:
            # A migration waits for this, as a table that it rewrote would look empty from here.
            cursor.execute(f"LOCK TABLE {', '.join(map(database.ops.quote_name, models))} IN ACCESS SHARE MODE")
    # A table that was left half read would keep the connection busy, and the rollback waiting.
    with closing(_tables(database, models, left_out)) as tables:
        yield Contents(timestamp(as_of), applied, master_key_ids(database), tables)


def master_key_ids(database: Any) -> list[str]:
    """The ids of the master keys that the store's data keys are encrypted under. Empty if it has not been set up."""
    if DataKey._meta.db_table not in database.introspection.table_names():
        return []
    return sorted(set(DataKey.objects.using(database.alias).values_list("master_key_id", flat=True)))


def _tables(database: Any, models: dict[str, type[Model]], left_out: Collection[str]) -> Generator[Table, None, None]:
    for name, model in sorted(models.items()):
        columns = [str(field.column) for field in model._meta.local_concrete_fields]
        with closing(_rows(database, model, columns)) as rows:
            yield Table(name, columns, _last_id(database, model), iter(()) if name in left_out else rows)


def _rows(database: Any, model: type[Model], columns: list[str]) -> Generator[list[Any], None, None]:
    name, quoted = model._meta.db_table, database.ops.quote_name
    query = f"SELECT {', '.join(map(quoted, columns))} FROM {quoted(name)}"
    with database.wrap_database_errors, database.cursor() as cursor:
        rows = cursor.stream(query) if database.vendor == "postgresql" else cursor.execute(query)
        try:
            yield from convert_rows(model._meta.local_concrete_fields, rows, "dump")
        except (TypeError, AttributeError) as error:
            raise CommandError(f"Table {name} holds a value of the wrong type: {error}.") from None
        finally:
            rows.close()


def _last_id(database: Any, model: type[Model]) -> int:
    if (field := model._meta.auto_field) is None:
        return 0
    with database.cursor() as cursor:
        if database.vendor == "postgresql":
            query = "SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, %s))"
            cursor.execute(query, [model._meta.db_table, field.column])
        else:
            cursor.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = %s", [model._meta.db_table])
        return cursor.fetchone()[0] or 0


def require_master_keys(contents: Contents, what: str) -> None:
    held = [key.id for key in master_keys.load()]
    if missing := [key_id for key_id in contents.master_key_ids if key_id not in held]:
        found = f"holds only {', '.join(held)}" if held else "is missing or empty"
        raise CommandError(f"{what} needs master key {', '.join(missing)}, but {master_keys.source()} {found}.")


def load(contents: Contents) -> int:
    """Fill an empty store: build the schema that the contents had, copy the rows, and upgrade it.

    Use within `changing_schema`. Gives the number of rows.
    """
    _drop_unused_store()
    schema.migrate_to(contents.schema)
    models, count = schema.models_of(contents.schema), 0
    for table in contents.tables:
        try:
            count += fill(models[table.name], table)
        except (DataError, IntegrityError) as error:
            raise CommandError(f"A row of {table.name} was refused, so nothing was loaded: {error}") from None
    connection.check_constraints()
    schema.upgrade()
    Process.objects.all().delete()
    open_history()
    if connection.vendor == "postgresql":
        # Until it has statistics, PostgreSQL would plan for tables that are empty.
        _execute(f"ANALYZE {', '.join(map(connection.ops.quote_name, schema.models_of(schema.known())))}")
    return count


def fill(model: type[Model], table: Table) -> int:
    """Copy the rows into the model's table, and give their number."""
    fields = {field.column: field for field in model._meta.local_concrete_fields}
    rows = convert_rows([fields[column] for column in table.columns], table.rows, "load")
    name, columns = connection.ops.quote_name(table.name), ", ".join(map(connection.ops.quote_name, table.columns))
    # A migration may have made rows that the contents have too.
    _execute(f"DELETE FROM {name}")
    with connection.wrap_database_errors, connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            most = CHUNKS_A_COPY if table.name == Chunk._meta.db_table else ROWS_A_COPY
            for first in rows:
                with cursor.copy(f"COPY {name} ({columns}) FROM STDIN") as copy:
                    for row in chain([first], islice(rows, most)):
                        copy.write_row(row)
        else:
            # Django's own cursor would keep every row in memory.
            marks = ", ".join("?" * len(table.columns))
            connection.connection.executemany(f"INSERT INTO {name} ({columns}) VALUES ({marks})", rows)
    _continue_ids(model, table)
    return model._base_manager.count()


def _drop_unused_store() -> None:
    """Drop a store that holds no data, and refuse any other. Any command sets one up, with keys of its own."""
    schema.require_usable(applied := schema.applied())
    models = schema.models_of(applied)
    if any(name not in _FILLED_AT_START and model._base_manager.exists() for name, model in models.items()):
        raise CommandError(f"The store {location()} already holds data, which is never overwritten. Use an empty one.")
    for name in models:
        _execute(connection.SchemaEditorClass.sql_delete_table % {"table": connection.ops.quote_name(name)})
    if applied:
        MigrationRecorder(connection).flush()


def _continue_ids(model: type[Model], table: Table) -> None:
    """Have new rows get higher ids than any that the old store gave out."""
    if (field := model._meta.auto_field) is None:
        return
    last_id = max(table.last_id, model._base_manager.aggregate(last=Max("pk"))["last"] or 0)
    if connection.vendor == "sqlite":
        _execute("DELETE FROM sqlite_sequence WHERE name = %s", table.name)
        _execute("INSERT INTO sqlite_sequence (name, seq) VALUES (%s, %s)", table.name, last_id)
    elif last_id > 0:
        _execute("SELECT setval(pg_get_serial_sequence(%s, %s), %s)", table.name, field.column, last_id)


def _execute(statement: str, *parameters: Any) -> None:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)


class Codec(NamedTuple):
    """Converts a column's values to JSON and back."""

    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]


def _dump_time(value: datetime) -> str:
    # SQLite keeps UTC without saying so.
    return (value if value.tzinfo else value.replace(tzinfo=UTC)).isoformat()


_AS_IS = (
    *("CharField", "TextField", "JSONField", "BooleanField", "FloatField", "AutoField", "BigAutoField"),
    *("SmallIntegerField", "IntegerField", "BigIntegerField"),
    *("PositiveSmallIntegerField", "PositiveIntegerField", "PositiveBigIntegerField"),
)
_CODECS: dict[str, Codec | None] = {
    **dict.fromkeys(_AS_IS),
    "BinaryField": Codec(lambda value: b64encode(value).decode(), b64decode),
    "DateTimeField": Codec(
        _dump_time, lambda text: connection.ops.adapt_datetimefield_value(datetime.fromisoformat(text))
    ),
    "UUIDField": Codec(lambda value: str(value).replace("-", ""), str),
}


def convert_rows(fields: Sequence[Field], rows: Iterable[Sequence[Any]], way: str) -> Iterator[list[Any]]:
    """Pass each value through its codec's `dump` or `load`, as `way` says."""
    codecs = [(column, field.null, _codec(field)) for column, field in enumerate(fields)]
    steps = [(column, nullable, getattr(codec, way)) for column, nullable, codec in codecs if codec]
    for row in map(list, rows):
        for column, nullable, convert in steps:
            # Django reads a garbled time in SQLite as None, which must fail now and not in the restore.
            if row[column] is not None or not nullable:
                row[column] = convert(row[column])
        yield row


def _codec(field: Any) -> Codec | None:
    return _codec(field.target_field) if field.is_relation else _CODECS[field.get_internal_type()]
