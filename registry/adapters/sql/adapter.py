"""The SQL adapter: takes a pooled connection, runs one statement in a transaction, and commits if it is a write.

SQLAlchemy's pool is not used: it cannot pass a deadline to a new connection, and the statements bypass its engine.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from reach_base.deadline import Deadline
from reach_base.phases import phase
from registry.adapters import errors, jump_hosts, servers
from registry.adapters.base import Adapter, Attempt, Config, Limits, Login, Reply
from registry.adapters.sql.database import Account, Database, Query
from registry.adapters.sql.explore.tools import Explorer, description_of
from registry.adapters.sql.settings import CANNOT_EXPLORE, DEFAULT_MAX_ROWS, SqlSettings, database_at
from registry.adapters.sql.statement import parse

# A pool is replaced at this age, so no connection idles for 3 minutes and the host is looked up afresh.
POOL_SECONDS = 150

# Work stops this much before the deadline, leaving time to commit or to hear that the database gave up.
MARGIN_SHARE = 0.1
MAX_MARGIN_SECONDS = 0.5


class _Pool:
    """The idle connections of one database user."""

    def __init__(self, database: Database, account: Account) -> None:
        self.account = account
        self.retired = False
        self._database = database
        self._idle: list[Any] = []
        self._lock = threading.Lock()
        self._expiry = servers.start_timer(POOL_SECONDS, self.retire)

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
            raise errors.NotSent("No time was left to reach the database.", code="timeout")
        busy = errors.NotSent(f"All {self._size} connections to the database stayed busy.", code="service_busy")
        with servers.acquired(slots, deadline, busy):
            pool = self._pool_for(account)
            with phase("connect"):
                connection = pool.take(deadline.for_connecting())
            try:
                yield connection
            finally:
                pool.give_back(connection)

    def _pool_for(self, account: Account) -> _Pool:
        with self._lock:
            pool = self._pools.get(account.username)
            if pool and pool.account != account:
                pool.retire()
            if not pool or pool.retired:
                pool = self._pools[account.username] = _Pool(self._database, account)
            return pool

    def close(self) -> None:
        with self._lock:
            for pool in self._pools.values():
                pool.retire()


class SqlAdapter(SqlSettings, Adapter):
    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._database = database_at(config["url"])
        self._database.jump = self.jump = jump_hosts.JumpHost.of(config)
        self._unavailable = self._database.driver_problem()
        self._pools = Pools(self._database, limits.sql_connections)

    def execute(self, attempt: Attempt) -> Reply:
        endpoint = attempt.endpoint
        if "explore" not in endpoint:
            return self._run(attempt.login, self._query(attempt, endpoint["statement"]))
        explorer = self._explorer(attempt)
        tool = explorer.query if endpoint["explore"] == "query" else explorer.describe
        return tool(endpoint["tables"], attempt.params)

    def discover(self, login: Login | None, deadline: Deadline) -> dict[str, Any]:
        """Describe every table that the login can read, as the describe tool would."""
        catalog = self._explorer(Attempt.for_probe(login, deadline)).catalog(None)
        return description_of(catalog, catalog.tables)

    def _explorer(self, attempt: Attempt) -> Explorer:
        if not self._database.dialect:
            raise errors.NotSent(f"Exploring {CANNOT_EXPLORE}.", code="adapter_unavailable", transient=False)
        blank = self._query(attempt, self._database.probe)
        return Explorer(self._database.dialect, blank, partial(self._run, attempt.login))

    def _query(self, attempt: Attempt, statement: str) -> Query:
        margin = min(MAX_MARGIN_SECONDS, attempt.deadline.remaining() * MARGIN_SHARE)
        return Query(
            statement=parse(statement),
            params=attempt.params,
            read_only=attempt.read_only,
            max_rows=int(attempt.endpoint.get("max_rows", DEFAULT_MAX_ROWS)),
            reply_bytes=self.limits.reply_bytes,
            deadline=Deadline(attempt.deadline.at - margin, attempt.deadline.connect_by),
        )

    def _run(self, login: Login | None, query: Query) -> Reply:
        if self._unavailable:
            raise errors.NotSent(f"The database {self._unavailable}.", code="adapter_unavailable", transient=False)
        user = self._database.url.username
        account = Account(login.config.get("username", user), login.secret) if login else Account(user, None)
        with self._pools.connection(account, query.deadline) as connection:
            try:
                reply = self._database.run(connection, query)
            except self._database.driver_error as error:
                raise self._database.explain(error) from None
            if not query.read_only:
                self._commit(connection)
            return reply

    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        self.execute(Attempt({"statement": self._database.probe}, {}, deadline, read_only=True, login=login))

    def close(self) -> None:
        self._pools.close()
        if self.jump:
            self.jump.close()

    def _commit(self, connection: Any) -> None:
        try:
            self._database.commit(connection)
        except self._database.driver_error as error:
            if self._database.refused_commit(error):
                raise self._database.explain(error) from None
            raise errors.NoAnswer(f"The database did not confirm the commit: {getattr(error, 'orig', error)}") from None
