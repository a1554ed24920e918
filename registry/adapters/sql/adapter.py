"""The SQL adapter: takes a connection, runs one statement in a transaction, and commits if it is a write."""

from typing import Any

from reach_base.deadline import Deadline
from registry.adapters import jump_hosts
from registry.adapters.base import Adapter, Attempt, Config, Limits, Login, Reply
from registry.adapters.errors import NoAnswer, NotSent
from registry.adapters.sql.database import Account, Query
from registry.adapters.sql.pools import Pools
from registry.adapters.sql.settings import DEFAULT_MAX_ROWS, SqlSettings, database_at
from registry.adapters.sql.statement import parse

# Work stops this much before the deadline, leaving time to commit or to hear that the database gave up.
MARGIN_SHARE = 0.1
MAX_MARGIN_SECONDS = 0.5


class SqlAdapter(SqlSettings, Adapter):
    def __init__(self, config: Config, limits: Limits) -> None:
        super().__init__(config, limits)
        self._database = database_at(config["url"])
        self._database.jump = self.jump = jump_hosts.JumpHost.of(config)
        self._unavailable = self._database.driver_problem()
        self._pools = Pools(self._database, limits.sql_connections)

    def execute(self, attempt: Attempt) -> Reply:
        if self._unavailable:
            raise NotSent(f"The database {self._unavailable}.", code="adapter_unavailable", transient=False)
        margin = min(MAX_MARGIN_SECONDS, attempt.deadline.remaining() * MARGIN_SHARE)
        query = Query(
            statement=parse(attempt.endpoint["statement"]),
            params=attempt.params,
            read_only=attempt.read_only,
            max_rows=int(attempt.endpoint.get("max_rows", DEFAULT_MAX_ROWS)),
            reply_bytes=self.limits.reply_bytes,
            deadline=Deadline(attempt.deadline.at - margin, attempt.deadline.connect_by),
        )
        with self._pools.connection(self._account(attempt.login), query.deadline) as connection:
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

    def _account(self, login: Login | None) -> Account:
        if login is None:
            return Account(self._database.url.username, None)
        return Account(login.config.get("username", self._database.url.username), login.secret)

    def _commit(self, connection: Any) -> None:
        try:
            self._database.commit(connection)
        except self._database.driver_error as error:
            if self._database.refused_commit(error):
                raise self._database.explain(error) from None
            raise NoAnswer(f"The database did not confirm the commit: {getattr(error, 'orig', error)}") from None
