"""Keeps running processes and changes to the whole store apart."""

import logging
import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder
from filelock import FileLock, Timeout

from routing.calls.models import Process
from routing.calls.recovery.processes import PRESUMED_DEAD_AFTER, live_processes

logger = logging.getLogger(__name__)


@contextmanager
def nothing_running(purpose: str) -> Iterator[None]:
    """The caller holds the set-up lock, so nothing starts meanwhile."""
    if not settings.REACH_CLUSTER:
        with no_embedded_server(purpose):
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
def no_embedded_server(purpose: str) -> Iterator[None]:
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(settings.REACH_HOME / "server.lock", timeout=0))
        except Timeout:
            raise ImproperlyConfigured(f"Stop the server that is using {settings.REACH_HOME} to {purpose}.") from None
        yield


class SchemaWatch:
    """For a process that `nothing_running` missed, because it was frozen, cut off or just starting."""

    def __init__(self) -> None:
        self._opened_with: set[tuple[object, ...]] | None = None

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
        """With their times, which a restore renews."""
        return set(MigrationRecorder(connection).migration_qs.values_list("app", "name", "applied"))


schema_watch = SchemaWatch()
