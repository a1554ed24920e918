"""Django's PostgreSQL backend, with a quicker check of each connection that the pool hands out.

Django's check is a query, and a call takes a connection twice. A server that stops or drops a connection says so on
the socket, and a host that vanishes is found by the keepalives.
"""

import select
from typing import Any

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


def _hung_up(socket: int) -> bool:
    """Between statements, all there can be to read is the server's goodbye."""
    poll = select.poll()
    poll.register(socket, select.POLLIN)
    return bool(poll.poll(0))
