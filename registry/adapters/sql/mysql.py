"""MySQL and MariaDB. This module loads without the driver, which is an extra."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from reach_base import sockets
from reach_base.deadline import Deadline
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError, install_hint
from registry.adapters.sql import database

if INSTALLED := bool(find_spec("pymysql")):
    import pymysql

    from registry.adapters.sql import mysql_session

_SSL_MODES = ("disable", "prefer", "require", "verify-full")


class MySql(database.ServerDatabase):
    driver_error = pymysql.Error if INSTALLED else Exception
    scheme, default_port, dialect = "mysql", 3306, "mysql"
    # Named as PostgreSQL's are. No other passes, so none can read an option file or turn on LOAD DATA LOCAL.
    options = {"sslmode": _SSL_MODES, "sslrootcert": (), "sslcert": (), "sslkey": ()}

    def url_problems(self) -> Iterator[str]:
        yield from super().url_problems()
        if "sslrootcert" in self.url.query and self.url.query.get("sslmode", "verify-full") != "verify-full":
            yield "has sslrootcert, which only sslmode=verify-full uses"

    def driver_problem(self) -> str | None:
        return None if INSTALLED else install_hint("mysql")

    def connect(self, account: database.Account, deadline: Deadline) -> Any:
        url = self.url.set(port=self.url.port or self.default_port)
        return mysql_session.connect(url, account, deadline, self.jump.connect if self.jump else sockets.connect)

    def ping(self, connection: Any) -> None:
        connection.ping(reconnect=False)

    def run(self, connection: Any, query: database.Query) -> Reply:
        return mysql_session.run(connection, query)

    def reset(self, connection: Any) -> bool:
        return connection.reset()

    def explain(self, error: Any) -> AdapterError:
        return mysql_session.explain(error)

    def refused_commit(self, error: Any) -> bool:
        return mysql_session.number_of(error) in mysql_session.CONFLICTS
