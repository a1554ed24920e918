"""Opens the database and its keys, and keeps running processes away while its schema changes.

Every command and server calls `open_store` first.
"""

import logging
import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, connection, transaction
from django.db.migrations.recorder import MigrationRecorder
from filelock import FileLock, Timeout

from audit.history.chain import open_history
from reach_base.store.disk_space import has_disk_space
from reach_base.store.statements import release_connection
from reach_site import schema
from registry.accounts.sessions import use_current_signing_key
from routing.calls.models import Process
from routing.calls.recovery.processes import PRESUMED_DEAD_AFTER, live_processes

logger = logging.getLogger(__name__)

# Any number will do, so long as every process uses the same one.
SETUP_LOCK_ID = 0x7265616368


def open_store(upgrade: bool = False) -> None:
    """Create or migrate the store and load its keys. Raises `ImproperlyConfigured` with a plain message."""
    with setting_up():
        _migrate(upgrade)
        open_history()
        schema_watch.begin()
        use_current_signing_key()


@contextmanager
def setting_up() -> Iterator[None]:
    """Hold the set-up lock, so that every other process waits to open the store. Errors become plain messages."""
    try:
        with _postgres_lock() if settings.REACH_CLUSTER else home_lock():
            yield
    except (DatabaseError, _driver().Error) as error:
        where = "at DATABASE_URL" if settings.REACH_CLUSTER else connection.settings_dict["NAME"]
        raise ImproperlyConfigured(f"The database {where} cannot be used: {_cause(error)}") from error
    except OSError as error:
        raise ImproperlyConfigured(f"REACH_HOME cannot be used: {error}") from error
    finally:
        release_connection()


@contextmanager
def changing_schema(purpose: str) -> Iterator[None]:
    """Open one transaction for a change to the whole store, with nothing else running. Use within `setting_up`."""
    # SQLite changes a schema only with its checks off, and does not turn them off in a transaction.
    with nothing_running(purpose), connection.constraint_checks_disabled(), transaction.atomic():
        yield


def location() -> str:
    """Where the store is, for a message."""
    return "at DATABASE_URL" if settings.REACH_CLUSTER else f"in {settings.REACH_HOME}"


def _migrate(upgrade: bool) -> None:
    schema.require_usable(applied := schema.applied())
    if applied == schema.known():
        return
    # Other processes of a cluster may still run the old code, so only its operator changes its schema.
    if settings.REACH_CLUSTER and applied and not upgrade:
        raise ImproperlyConfigured("The database needs upgrading. Stop the cluster and run `reach migrate`.")
    with changing_schema("upgrade the database"):
        schema.upgrade()


def embedded_database() -> Path:
    return settings.REACH_HOME / "reach.sqlite3"


@contextmanager
def home_lock() -> Iterator[None]:
    """Create the embedded store's folder and file if they are missing, and hold its set-up lock."""
    settings.REACH_HOME.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(settings.REACH_HOME / "setup.lock"):
        # SQLite gives its journal files the mode of the database.
        if not embedded_database().exists():
            embedded_database().touch(mode=0o600)
        yield


@contextmanager
def _postgres_lock() -> Iterator[None]:
    # Connecting without the pool also gives the real reason when the database cannot be reached.
    with _driver().connect(**connection.get_connection_params(), autocommit=True) as lock_holder:
        lock_holder.execute("SELECT pg_advisory_lock(%s)", [SETUP_LOCK_ID])
        yield


def _driver() -> Any:
    """sqlite3 or psycopg. Asking Django for it spares an embedded store the import of psycopg."""
    return connection.Database  # type: ignore[attr-defined]


def _cause(error: Exception) -> str:
    """The error in plain words. Of a disk too full to open the database on, SQLite says only "disk I/O error"."""
    with suppress(DatabaseError):
        if not (settings.REACH_CLUSTER or has_disk_space()):
            return f"its disk is full ({error})"
    return str(error).strip()


@contextmanager
def nothing_running(purpose: str) -> Iterator[None]:
    """Refuse if a server or worker is running. The caller holds the set-up lock, so none starts meanwhile."""
    if not settings.REACH_CLUSTER:
        with server_lock(f"Stop the server that is using {settings.REACH_HOME} to {purpose}."):
            yield
        return
    has_table = Process._meta.db_table in connection.introspection.table_names()
    # Only these columns, since the schema may be an older one.
    if has_table and (names := [" ".join(each) for each in live_processes().values_list("role", "name")]):
        raise ImproperlyConfigured(
            f"Stop these to {purpose}: {', '.join(sorted(names))}. "
            f"One that was killed counts as running for {PRESUMED_DEAD_AFTER.seconds} s."
        )
    yield


@contextmanager
def server_lock(refusal: str) -> Iterator[None]:
    """Hold the lock that an embedded server runs under, or raise `refusal` if one is running."""
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(settings.REACH_HOME / "server.lock", timeout=0))
        except Timeout:
            raise ImproperlyConfigured(refusal) from None
        yield


class SchemaWatch:
    """Stops this process if the database is migrated or restored under it.

    `nothing_running` misses a process that is frozen, cut off or just starting.
    """

    _opened_with: set[tuple[object, ...]] | None = None

    def begin(self) -> None:
        self._opened_with = self._migrations()

    def stop_if_changed(self) -> None:
        if self._opened_with and self._opened_with != self._migrations():
            self._opened_with = None
            logger.error("The database was migrated or restored while this process ran, so it stops.")
            # Under `--workers`, the supervisor would only start another.
            supervisor = multiprocessing.parent_process()
            os.kill((supervisor and supervisor.pid) or os.getpid(), signal.SIGTERM)

    def _migrations(self) -> set[tuple[object, ...]]:
        """The applied migrations with their times, which a restore renews."""
        return set(MigrationRecorder(connection).migration_qs.values_list("app", "name", "applied"))


schema_watch = SchemaWatch()
