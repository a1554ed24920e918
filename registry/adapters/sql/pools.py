"""A pool of the driver's own connections for each user of one database.

SQLAlchemy's pool is not used: it cannot pass a deadline to a new connection, and the statements bypass its engine.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from reach_base.deadline import Deadline
from reach_base.phases import phase
from registry.adapters.errors import NotSent
from registry.adapters.sql.database import Account, Database

# A pool is replaced at this age, so no connection idles for 3 minutes and the host is looked up afresh.
POOL_SECONDS = 150


class _Pool:
    """The idle connections of one database user."""

    def __init__(self, database: Database, account: Account) -> None:
        self.account = account
        self.retired = False
        self._database = database
        self._idle: list[Any] = []
        self._lock = threading.Lock()
        self._expiry = threading.Timer(POOL_SECONDS, self.retire)
        self._expiry.daemon = True
        self._expiry.start()

    def take(self, deadline: Deadline) -> Any:
        """Return the most recently used connection that still works, or else a new one."""
        while True:
            with self._lock:
                if not self._idle:
                    break
                connection = self._idle.pop()
            try:
                self._database.ping(connection)
                return connection
            except self._database.driver_error:
                self._close(connection)
        return self._database.connect(self.account, deadline)

    def give_back(self, connection: Any) -> None:
        with suppress(self._database.driver_error):
            if self._database.reset(connection):
                with self._lock:
                    if not self.retired:
                        self._idle.append(connection)
                        return
        self._close(connection)

    def retire(self) -> None:
        """Close the idle connections now, and the busy ones as they come back."""
        self._expiry.cancel()
        with self._lock:
            self.retired, idle, self._idle = True, self._idle, []
        for connection in idle:
            self._close(connection)

    def _close(self, connection: Any) -> None:
        with suppress(self._database.driver_error):
            connection.close()


class Pools:
    def __init__(self, database: Database, size: int) -> None:
        self._database = database
        self._size = size
        self._lock = threading.Lock()
        self._pools: dict[str | None, _Pool] = {}
        # These outlive the pools, so that the limit holds while an old pool drains beside a new one.
        self._slots: dict[str | None, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(size))

    @contextmanager
    def connection(self, account: Account, deadline: Deadline) -> Iterator[Any]:
        with self._lock:
            slots = self._slots[account.username]
        if deadline.passed():
            raise NotSent("No time was left to reach the database.", code="timeout")
        if not slots.acquire(timeout=deadline.remaining()):
            raise NotSent(f"All {self._size} connections to the database stayed busy.", code="service_busy")
        try:
            pool = self._pool_for(account)
            with phase("connect"):
                connection = pool.take(deadline.for_connecting())
            try:
                yield connection
            finally:
                pool.give_back(connection)
        finally:
            slots.release()

    def close(self) -> None:
        with self._lock:
            for pool in self._pools.values():
                pool.retire()

    def _pool_for(self, account: Account) -> _Pool:
        with self._lock:
            pool = self._pools.get(account.username)
            if pool and pool.account != account:
                pool.retire()
            if not pool or pool.retired:
                pool = self._pools[account.username] = _Pool(self._database, account)
            return pool
