"""Django's SQLite backend, with a lock that lets one write transaction of this process run at a time.

SQLite makes competing writers sleep and try again, which under load triples the slowest calls.
"""

import sqlite3
import sys
import threading
from typing import Any

from django.db import OperationalError
from django.db.backends.sqlite3 import base

from reach_base.store.statements import OffTheLoop

_writer = threading.Lock()
_this_thread = threading.local()


class _ClosedWithThread:
    """Closes a connection when its thread ends. It would otherwise keep its 2 MB cache until a full collection."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def __del__(self) -> None:
        if not sys.is_finalizing():  # A daemon thread may still be using it.
            self._connection.close()


class DatabaseWrapper(OffTheLoop, base.DatabaseWrapper):
    _is_writer = False

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        connection = super().get_new_connection(conn_params)
        # Not by alias: a thread has a second wrapper while it runs an event loop, and the first is still in use.
        setattr(_this_thread, str(id(self)), _ClosedWithThread(connection))
        return connection

    def _start_transaction_under_autocommit(self) -> None:
        if not _writer.acquire(timeout=self.settings_dict["OPTIONS"]["timeout"]):
            raise OperationalError("database is locked")
        self._is_writer = True
        try:
            super()._start_transaction_under_autocommit()  # type: ignore[misc]
        except BaseException:
            self._release_lock()
            raise

    def _commit(self) -> Any:
        # A failed commit is followed by a rollback, which releases the lock.
        super()._commit()  # type: ignore[misc]
        self._release_lock()

    def _rollback(self) -> Any:
        try:
            super()._rollback()  # type: ignore[misc]
        finally:
            self._release_lock()

    def _close(self) -> Any:
        try:
            super()._close()  # type: ignore[misc]
        finally:
            self._release_lock()

    def _release_lock(self) -> None:
        if self._is_writer:
            self._is_writer = False
            _writer.release()
