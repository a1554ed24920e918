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

    from registry.adapters.sql import mysql_connection, mysql_statements

DEFAULT_PORT = 3306

# Named as PostgreSQL's are. No other passes, so none can read an option file or turn on LOAD DATA LOCAL.
_OPTIONS = {"sslmode": ("disable", "prefer", "require", "verify-full"), "sslrootcert": (), "sslcert": (), "sslkey": ()}


class MySql(database.Database):
    driver_error = pymysql.Error if INSTALLED else Exception
    takes_jump_host = True

    def url_problems(self) -> Iterator[str]:
        yield from database.url_problems(self.url, _OPTIONS)
        if "sslrootcert" in self.url.query and self.url.query.get("sslmode", "verify-full") != "verify-full":
            yield "has sslrootcert, which only sslmode=verify-full uses"

    def driver_problem(self) -> str | None:
        return None if INSTALLED else install_hint("mysql")

    def address(self) -> str:
        return database.address("mysql", self.url, DEFAULT_PORT)

    def touches_host(self) -> bool:
        return database.names_files(self.url)

    def connect(self, account: database.Account, deadline: Deadline) -> Any:
        url = self.url.set(port=self.url.port or DEFAULT_PORT)
        return mysql_connection.connect(url, account, deadline, self.jump.connect if self.jump else sockets.connect)

    def ping(self, connection: Any) -> None:
        connection.ping(reconnect=False)

    def run(self, connection: Any, query: database.Query) -> Reply:
        return mysql_statements.run(connection, query)

    def commit(self, connection: Any) -> None:
        connection.commit()

    def reset(self, connection: Any) -> bool:
        return connection.reset()

    def explain(self, error: Any) -> AdapterError:
        return mysql_connection.explain(error)

    def refused_commit(self, error: Any) -> bool:
        return mysql_connection.number_of(error) in mysql_connection.CONFLICTS
