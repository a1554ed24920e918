"""Django's SQLite backend, with a lock that lets one write transaction of this process run at a time.

SQLite makes competing writers sleep and try again, which under load triples the slowest calls.
"""

import threading
from typing import Any

from django.db import OperationalError
from django.db.backends.sqlite3 import base

from reach_base.store.statements import OffTheLoop

_writer = threading.Lock()


class DatabaseWrapper(OffTheLoop, base.DatabaseWrapper):
    _is_writer = False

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
