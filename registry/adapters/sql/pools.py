"""A pool of connections for each login of one service."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from sqlalchemy import Connection, QueuePool, create_engine
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from reach_base.deadline import Deadline
from reach_base.phases import phase
from registry.adapters.errors import NotSent
from registry.adapters.sql.database import Account, Database

# A pool is replaced at this age, so no connection idles for 3 minutes and the host is looked up afresh.
POOL_SECONDS = 150

# SQLAlchemy asks for a new connection without arguments, on the thread of the call that needs it.
_deadline: ContextVar[Deadline] = ContextVar("sql_deadline")


class _Pool:
    def __init__(self, database: Database, account: Account, size: int) -> None:
        self.account = account
        self.retired = False
        self._database = database
        self._engine = create_engine(
            f"{database.driver}://",
            creator=lambda: database.connect(account, _deadline.get()),
            poolclass=QueuePool,
            pool_size=size,
            max_overflow=0,
            pool_pre_ping=True,
            pool_use_lifo=True,
            hide_parameters=True,
            **database.engine_options,
        )
        self._lock = threading.Lock()
        self._expiry = threading.Timer(POOL_SECONDS, self.retire)
        self._expiry.daemon = True
        self._expiry.start()

    def take(self, deadline: Deadline) -> Connection:
        _deadline.set(deadline)
        try:
            return self._engine.connect()
        except DBAPIError as error:
            raise NotSent(f"Could not connect to the database: {error.orig}") from None

    def give_back(self, connection: Connection) -> None:
        reusable = False
        with suppress(SQLAlchemyError, self._database.driver_error):
            reusable = not connection.invalidated and self._database.reset(connection)
        if not reusable:
            connection.invalidate()
        with self._lock:
            if self.retired:
                connection.invalidate()
            connection.close()

    def retire(self) -> None:
        """Close the idle connections now, and the busy ones as they come back."""
        self._expiry.cancel()
        with self._lock:
            self.retired = True
            self._engine.dispose()


class Pools:
    def __init__(self, database: Database, size: int) -> None:
        self._database = database
        self._size = size
        self._lock = threading.Lock()
        self._pools: dict[str | None, _Pool] = {}
        # These outlive the pools, so that the limit holds while an old pool drains beside a new one.
        self._slots: dict[str | None, threading.Semaphore] = {}

    @contextmanager
    def connection(self, account: Account, deadline: Deadline) -> Iterator[Connection]:
        with self._lock:
            slots = self._slots.setdefault(account.username, threading.Semaphore(self._size))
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
                pool = self._pools[account.username] = _Pool(self._database, account, self._size)
            return pool
