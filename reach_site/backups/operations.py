"""Backs a store up, restores one, and moves the embedded store to PostgreSQL. Each is all or nothing."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from django.conf import settings
from django.contrib.sessions.models import Session
from django.core.management import CommandError
from django.db import DEFAULT_DB_ALIAS, DatabaseError, Error, connection, connections, transaction
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Max
from django.utils import timezone

from audit.history.chain import open_history
from audit.history.entries import record_change
from audit.history.lookup import LATEST
from audit.models import Entry
from reach_base.store.statements import release_connection
from reach_base.times import timestamp
from reach_site import schema
from reach_site.backups import archive
from reach_site.backups.archive import Contents
from reach_site.backups.safeguards import Restored, make_safe
from reach_site.backups.tables import load, master_key_ids, read_store, require_master_keys
from reach_site.store import changing_schema, embedded_database, home_lock, location, server_lock, setting_up
from registry.roles import Author

_ALIAS = "embedded"


def back_up(path: Path) -> Contents:
    """Write a backup. It only reads, and does not upgrade first, so a new version can back up an old store."""
    # An empty backup of the wrong place, made every night, would be found out only when it was needed.
    no_store = CommandError(f"There is no store {location()} to back up.")
    if not (settings.REACH_CLUSTER or embedded_database().exists()):
        raise no_store
    with setting_up():
        if not master_key_ids(connection):
            raise no_store
        schema.require_usable(applied := schema.applied())
    as_of = timezone.now()
    # A session's key is the cookie itself, with which a reader of the backup could log in.
    with _one_moment(), read_store(connection, applied, as_of, left_out=[Session._meta.db_table]) as contents:
        # A query any earlier would fix the moment before the tables are locked, and let a migration come in between.
        if schema.applied() != applied:
            raise CommandError("The store was upgraded as the backup began, so nothing was written. Run it again.")
        archive.write(path, contents)
    return contents


@contextmanager
def _one_moment() -> Iterator[None]:
    """A transaction that only reads. `atomic` would take SQLite's write lock, and so hold up every call."""
    with connection.cursor() as cursor:
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" if settings.REACH_CLUSTER else "BEGIN")
    try:
        yield
    finally:
        # Nothing was written, so only the reason why it ended matters.
        with suppress(Error):
            connection.rollback()
        release_connection()


def checked_backup(path: Path) -> Contents:
    """Open a backup, and check that this version and its master keys can restore it. Touches no store."""
    contents = archive.read(path)
    schema.require_usable(contents.schema, "backup")
    require_master_keys(contents, "The backup")
    return contents


def restore(path: Path, revoke_keys: bool) -> Restored:
    """Load a backup into an empty store, and make that safe to start."""
    contents = checked_backup(path)
    with setting_up(), changing_schema("restore"):
        load(contents)
        return make_safe(contents.made_at, revoke_keys)


def restore_in_place(revoke_keys: bool) -> Restored:
    """Make a store that was put back with other tools safe to start."""
    with setting_up(), changing_schema("restore"):
        if not master_key_ids(connection):
            raise CommandError(
                f"There is no store {location()}. Put it back first, or name a file from `reach backup`."
            )
        MigrationRecorder(connection).record_unapplied(*schema.MOVED)
        schema.require_usable(schema.applied())
        schema.upgrade()
        open_history()
        last_entry = Entry.objects.filter(at__lt=LATEST).aggregate(at=Max("at"))["at"]
        return make_safe(timestamp(last_entry or timezone.now()), revoke_keys)


@dataclass(frozen=True)
class Moved:
    rows: int
    # Set if the store had been moved before, since its calls may then have run in that other database.
    restored: Restored | None


def move() -> Moved:
    """Move the embedded store into a cluster's PostgreSQL. No time is lost in between, so its calls simply go on."""
    if not embedded_database().exists():
        raise CommandError(f"There is no store in {settings.REACH_HOME} to move. Set REACH_HOME to its folder.")
    # The old store commits first. A crash in between leaves neither able to run the calls, and never both.
    with setting_up(), changing_schema("move a store in"), _embedded_store() as (old, applied):
        schema.require_usable(had := applied.keys() - {schema.MOVED}, "embedded store")
        with read_store(old, had, timezone.now()) as contents:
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
    """Give a connection to the embedded store and its migrations, in a transaction that keeps other writers out."""
    options = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": "PRAGMA synchronous=FULL"}
    described = {"ENGINE": "django.db.backends.sqlite3", "NAME": embedded_database(), "OPTIONS": options}
    connections.settings[_ALIAS] = connections.configure_settings({DEFAULT_DB_ALIAS: described})[DEFAULT_DB_ALIAS]
    with home_lock(), server_lock(f"Stop the server that is using {settings.REACH_HOME} to move its store."):
        try:
            applied = MigrationRecorder(connections[_ALIAS]).applied_migrations()
        except DatabaseError as error:
            raise CommandError(f"The database {embedded_database()} cannot be used: {error}") from None
        with transaction.atomic(_ALIAS):
            yield connections[_ALIAS], applied
