"""Moves the embedded store into a cluster's PostgreSQL. No time is lost in between, so its calls simply go on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections, transaction
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from audit.history.entries import record_change
from reach_base.times import timestamp
from reach_site import schema
from reach_site.backups.loading import load, require_master_keys
from reach_site.backups.reading import reading
from reach_site.backups.safeguards import Restored, make_safe
from reach_site.running import no_embedded_server
from reach_site.store import changing_schema, embedded_database, home_lock, setting_up
from registry.roles import Author

_ALIAS = "embedded"


@dataclass(frozen=True)
class Moved:
    rows: int
    # Set if the store had been moved before, since its calls may then have run in that other database.
    restored: Restored | None


def move() -> Moved:
    if not embedded_database().exists():
        raise CommandError(f"There is no store in {settings.REACH_HOME} to move. Set REACH_HOME to its folder.")
    # The old store commits first. A crash in between leaves neither able to run the calls, and never both.
    with setting_up(), changing_schema("move a store in"), _embedded_store() as (old, applied):
        schema.require_usable(had := applied.keys() - {schema.MOVED}, "embedded store")
        with reading(old, had, timezone.now()) as contents:
            if not contents.master_key_ids:
                raise CommandError(f"The store in {settings.REACH_HOME} has no data keys, so there is nothing to move.")
            require_master_keys(contents, f"The store in {settings.REACH_HOME}")
            rows = load(contents)
        record_change(Author.host().name, "store", {"database": "SQLite"}, {"database": "PostgreSQL"})
        if earlier := applied.get(schema.MOVED):
            return Moved(rows, make_safe(timestamp(earlier.applied), revoke_keys=False))
        MigrationRecorder(old).record_applied(*schema.MOVED)
        return Moved(rows, None)


@contextmanager
def _embedded_store() -> Iterator[Any]:
    """With its migrations, and in a transaction that keeps every other writer out."""
    options = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": "PRAGMA synchronous=FULL"}
    described = {"ENGINE": "django.db.backends.sqlite3", "NAME": embedded_database(), "OPTIONS": options}
    connections.settings[_ALIAS] = connections.configure_settings({DEFAULT_DB_ALIAS: described})[DEFAULT_DB_ALIAS]
    with home_lock(), no_embedded_server("move its store"):
        try:
            applied = MigrationRecorder(connections[_ALIAS]).applied_migrations()
        except DatabaseError as error:
            raise CommandError(f"The database {embedded_database()} cannot be used: {error}") from None
        with transaction.atomic(_ALIAS):
            yield connections[_ALIAS], applied
