"""Backs a store up, restores one safely, and moves the embedded store to PostgreSQL. Each is all or nothing."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from django.conf import settings
from django.contrib.sessions.models import Session
from django.core.management import CommandError
from django.db import DEFAULT_DB_ALIAS, DatabaseError, Error, connection, connections, transaction
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Max
from django.utils import timezone

from audit.alerts import outbox, raise_alert
from audit.history import chain, checkpoints
from audit.history.chain import open_history
from audit.history.entries import record_change
from audit.history.lookup import LATEST
from audit.models import Alert, Entry
from reach_base.ids import new_id
from reach_base.store.statements import release_connection
from reach_base.times import timestamp
from reach_site import schema
from reach_site.backups import archive
from reach_site.backups.archive import Contents
from reach_site.backups.tables import load, master_key_ids, read_store, require_master_keys
from reach_site.store import changing_schema, embedded_database, home_lock, location, server_lock, setting_up
from registry.access.keys import revoke_key
from registry.accounts.sessions import end_logins
from registry.models import Credential, Key, Pause, Person
from registry.pauses import pause
from registry.roles import Author
from registry.version import changing_registry
from routing.calls.recovery.restore import end_what_may_have_run
from routing.workflows.schedules.runs import skip_passed_ticks

_ALIAS = "embedded"


@dataclass(frozen=True)
class Restored:
    """What a restore found and did."""

    # What happened after this time is lost.
    as_of: str
    last_sealed_entry: int
    # Whether REACH_CHECKPOINT_FILE knows of entries that the store does not have.
    behind_checkpoints: bool
    waiting_messages: int
    unknown_calls: int
    skipped_schedules: list[str]
    revoked_keys: int
    # Their refresh tokens may have been spent since.
    refreshing_credentials: list[str]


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
            advice = "Put it back first, or name a file from `reach backup`."
            raise CommandError(f"There is no store {location()}. {advice}")
        MigrationRecorder(connection).record_unapplied(*schema.MOVED)
        schema.require_usable(schema.applied())
        schema.upgrade()
        open_history()
        last_entry = Entry.objects.filter(at__lt=LATEST).aggregate(at=Max("at"))["at"]
        return make_safe(timestamp(last_entry or timezone.now()), revoke_keys)


def move() -> tuple[int, Restored | None]:
    """Move the embedded store into a cluster's PostgreSQL. No time is lost in between, so its calls simply go on.

    Gives the number of rows. A store that was moved before is also restored, since its calls may have run there.
    """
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
            return rows, make_safe(timestamp(earlier.applied), revoke_keys=False)
        MigrationRecorder(old).record_applied(*schema.MOVED)
        return rows, None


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


def make_safe(as_of: str, revoke_keys: bool) -> Restored:
    """Pause writes, end logins, and settle whatever may have run since the backup.

    Call it in the transaction of the restore, so that the store never exists without these safeguards.
    """
    author = Author.host()
    with changing_registry():
        pause(author, Pause.Scope.WRITES, reason=f"Restored to {as_of}. Check what was done since, then resume.")
        # A session or password link that was ended or used since the backup would work again.
        Session.objects.all().delete()
        for person in Person.objects.all():
            end_logins(person)
        keys = list(Key.objects.filter(revoked_at=None)) if revoke_keys else []
        for key in keys:
            revoke_key(author, key)
        refreshing = Credential.objects.filter(tokens__refreshes=True).distinct().order_by("name")
        restored = Restored(
            as_of,
            last_sealed_entry=chain.current_head().position,
            behind_checkpoints=_is_behind_checkpoints(),
            waiting_messages=outbox.waiting().count(),
            unknown_calls=end_what_may_have_run(author.name),
            skipped_schedules=skip_passed_ticks(),
            revoked_keys=len(keys),
            refreshing_credentials=list(refreshing.values_list("name", flat=True)),
        )
        record_change(author.name, "restore", None, asdict(restored))
        message = f"The store was restored to {as_of}, and knows nothing of what was done since. Writes were paused."
        raise_alert("restored", Alert.Severity.CRITICAL, message, key=new_id())
    return restored


def _is_behind_checkpoints() -> bool:
    """Whether the checkpoint file knows of lost history. It is the evidence of that, so it is only read."""
    if (path := settings.REACH_CHECKPOINT_FILE) is None:
        return False
    try:
        return any(faults for _, faults in checkpoints.compare_with_file(path))
    except OSError:  # It may have been lost with the store, and must not stand in the way of the restore.
        return False


def checklist(restored: Restored) -> str:
    """What the operator is told after a restore."""
    steps = "\n".join(f"{number}. {step}" for number, step in enumerate(_steps(restored), 1))
    return (
        f"Restored to {restored.as_of}. All writes are paused, and everyone is logged out.\n"
        f"Unfinished writes that are now unknown: {restored.unknown_calls}.\n"
        f"\nBefore `reach resume --writes`:\n{steps}"
    )


def _steps(restored: Restored) -> Iterator[str]:
    yield "Make sure that the installation this came from is stopped, and stays so."
    if restored.behind_checkpoints:
        yield (
            f"{settings.REACH_CHECKPOINT_FILE} knows of history that this store lacks. Move it aside, and keep it "
            "as the record of that: until then it raises alerts and gets no new checkpoints."
        )
    yield "Run `reach audit verify` and `reach doctor`."
    yield (
        "Reads are not paused, so before you let others reach the server, do again what was done since: apply your "
        "manifests, revoke keys and grants, disable people, change passwords, pause, and erase users."
    )
    if restored.revoked_keys:
        yield f"Hand out new keys with `reach key`. Keys revoked: {restored.revoked_keys}."
    if restored.unknown_calls:
        yield "Look each unknown write up in its service, and resolve it under Unresolved calls in the console."
    yield (
        "Request ids that were used since are forgotten, and a repeat of one would be carried out again. Find the "
        "later writes in your services' records, and refuse their ids with `reach retire AGENT REQUEST_ID...`. "
        "`reach audit export --kind refusal` shows what agents are repeating."
    )
    if restored.skipped_schedules:
        yield f"Run by hand what these schedules really missed: {', '.join(restored.skipped_schedules)}."
    if restored.refreshing_credentials:
        yield f"Give these a new refresh token if theirs has rotated: {', '.join(restored.refreshing_credentials)}."
    if restored.waiting_messages:
        yield f"Callbacks and notifications that may arrive again, under the same ids: {restored.waiting_messages}."
