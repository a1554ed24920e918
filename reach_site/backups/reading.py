"""Reads every table of a store, a row at a time. The migrations say which there are, so none can be forgotten."""

from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from typing import Any

from django.core.management import CommandError
from django.db.models import Model

from audit.models import DataKey
from reach_base.times import timestamp
from reach_site import schema
from reach_site.backups import values
from reach_site.backups.contents import Contents, Table


@contextmanager
def reading(
    database: Any, applied: schema.Schema, as_of: datetime, left_out: Collection[str] = ()
) -> Iterator[Contents]:
    """In a transaction that sees one moment. The tables in `left_out` are given without their rows."""
    models = schema.models_of(applied)
    if database.vendor == "postgresql":
        with database.cursor() as cursor:
            # A migration waits for this, as a table that it rewrote would look empty from here.
            cursor.execute(f"LOCK TABLE {', '.join(map(database.ops.quote_name, models))} IN ACCESS SHARE MODE")
    # A table that was left half read would keep the connection busy, and the rollback waiting.
    with closing(_tables(database, models, left_out)) as tables:
        yield Contents(timestamp(as_of), applied, master_key_ids(database), tables)


def master_key_ids(database: Any) -> list[str]:
    """Those that the store's data keys are encrypted under. None if it has not been set up."""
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
            yield from values.dumped(model._meta.local_concrete_fields, rows)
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
