"""Django's PostgreSQL backend, with a quicker check of each connection that the pool hands out.

Django's check is a query, and a call takes a connection twice. A server that stops or drops a connection says so on
the socket, and a host that vanishes is found by the keepalives.
"""

import select
from typing import Any

import psycopg
from django.conf import settings
from django.db.backends.postgresql import base

from reach_base.store.statements import OffTheLoop


class DatabaseWrapper(OffTheLoop, base.DatabaseWrapper):
    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        while True:
            connection = super().get_new_connection(conn_params)
            if not (self.pool and _hung_up(connection.fileno())):
                return connection
            connection.close()
            self.pool.putconn(connection)


class IdleLimitedConnection(psycopg.Connection[Any]):
    """A connection whose transactions the server ends once they have been idle for two leases."""

    @classmethod
    def connect(cls, *arguments: Any, **options: Any) -> Any:
        """Set the limit by a query. libpq's `options` would replace PGOPTIONS, and PgBouncer refuses it."""
        connection = super().connect(*arguments, **options)
        connection.execute(
            "SELECT set_config(name, %s, false) FROM pg_settings "
            "WHERE name = 'idle_in_transaction_session_timeout' AND source <> 'client'",
            [f"{2 * settings.REACH_LEASE_SECONDS}s"],
        )
        return connection


def _hung_up(socket: int) -> bool:
    """Whether the server has closed the connection. Between statements there is nothing else to read."""
    poll = select.poll()
    poll.register(socket, select.POLLIN)
    return bool(poll.poll(0))
