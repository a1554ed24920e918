"""Makes a backup. It only reads, and does not upgrade the store first, so a new version can back up an old store."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from django.conf import settings
from django.contrib.sessions.models import Session
from django.core.management import CommandError
from django.db import Error, connection
from django.utils import timezone

from reach_base.store.statements import release_connection
from reach_site import schema
from reach_site.backups import archive
from reach_site.backups.contents import Contents
from reach_site.backups.reading import master_key_ids, reading
from reach_site.store import embedded_database, place, setting_up


def back_up(path: Path) -> Contents:
    # An empty backup of the wrong place, made every night, would be found out only when it was needed.
    no_store = CommandError(f"There is no store {place()} to back up.")
    if not (settings.REACH_CLUSTER or embedded_database().exists()):
        raise no_store
    with setting_up():
        if not master_key_ids(connection):
            raise no_store
        schema.require_usable(applied := schema.applied())
    as_of = timezone.now()
    # A session's key is the cookie itself, with which a reader of the backup could log in.
    with _one_moment(), reading(connection, applied, as_of, left_out=[Session._meta.db_table]) as contents:
        # A query any earlier would fix the moment before the tables are locked, and let a migration come in between.
        if schema.applied() != applied:
            raise CommandError("The store was upgraded as the backup began, so nothing was written. Run it again.")
        archive.write(path, contents)
    return contents


@contextmanager
def _one_moment() -> Iterator[None]:
    """Not `atomic`, which on SQLite would take the write lock and so hold up every call."""
    with connection.cursor() as cursor:
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" if settings.REACH_CLUSTER else "BEGIN")
    try:
        yield
    finally:
        # Nothing was written, so only the reason why it ended matters.
        with suppress(Error):
            connection.rollback()
        release_connection()
