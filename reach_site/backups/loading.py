"""Fills an empty store. Everything here happens in the one transaction of `changing_schema`."""

from itertools import chain, islice
from typing import Any

from django.core.management import CommandError
from django.db import DataError, IntegrityError, connection
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Max, Model

from audit.history.chain import open_history
from reach_base.store import master_keys
from reach_site import schema
from reach_site.backups import values
from reach_site.backups.contents import Contents, Table
from reach_site.store import place
from routing.calls.models import Process

# The driver keeps what PostgreSQL has not yet taken, so each COPY is given only this many.
ROWS_A_COPY = 2000
# A store that has only been started has rows in these.
_SCAFFOLDING = (
    *("django_content_type", "auth_permission", "registry_registryversion", "calls_process"),
    *("audit_datakey", "audit_chainhead", "audit_follower", "audit_periodicjob"),
    *("audit_verification", "audit_foundfault"),
)


def require_master_keys(contents: Contents, what: str) -> None:
    held = [key.id for key in master_keys.load()]
    if missing := [key_id for key_id in contents.master_key_ids if key_id not in held]:
        found = f"holds only {', '.join(held)}" if held else "is missing or empty"
        raise CommandError(f"{what} needs master key {', '.join(missing)}, but {master_keys.source()} {found}.")


def load(contents: Contents) -> int:
    """Builds the schema that the contents had, fills it, and upgrades it. Gives the number of rows."""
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
    fields = {field.column: field for field in model._meta.local_concrete_fields}
    rows = values.loaded([fields[column] for column in table.columns], table.rows)
    name, columns = connection.ops.quote_name(table.name), ", ".join(map(connection.ops.quote_name, table.columns))
    # A migration may have made rows that the contents have too.
    _execute(f"DELETE FROM {name}")
    with connection.wrap_database_errors, connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            for first in rows:
                with cursor.copy(f"COPY {name} ({columns}) FROM STDIN") as copy:
                    for row in chain([first], islice(rows, ROWS_A_COPY)):
                        copy.write_row(row)
        else:
            # Django's own cursor would keep every row in memory.
            marks = ", ".join("?" * len(table.columns))
            connection.connection.executemany(f"INSERT INTO {name} ({columns}) VALUES ({marks})", rows)
    _continue_ids(model, table)
    return model._base_manager.count()


def _drop_unused_store() -> None:
    """Any command sets a store up, with keys of its own, and that must not stand in the way."""
    schema.require_usable(applied := schema.applied())
    models = schema.models_of(applied)
    if any(name not in _SCAFFOLDING and model._base_manager.exists() for name, model in models.items()):
        raise CommandError(f"The store {place()} already holds data, which is never overwritten. Use an empty one.")
    for name in models:
        _execute(connection.SchemaEditorClass.sql_delete_table % {"table": connection.ops.quote_name(name)})
    if applied:
        MigrationRecorder(connection).flush()


def _continue_ids(model: type[Model], table: Table) -> None:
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
