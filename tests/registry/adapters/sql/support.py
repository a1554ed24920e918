"""A small stock database behind the adapter, and a relay that can cut its connections."""

import socket
import socketserver
import threading
from contextlib import suppress

from reach_base.deadline import Deadline
from registry.adapters.base import Attempt, Limits
from registry.adapters.sql import SqlAdapter

SCHEMA = """
CREATE TABLE bins (code text PRIMARY KEY, qty integer NOT NULL CHECK (qty >= 0));
INSERT INTO bins VALUES ('a', 1), ('b', 2), ('c', 3);
"""
UNTOUCHED = [1, 2, 3]
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


class Stock:
    """`direct` is a connection of the test's own, which sees what really happened."""

    def __init__(self, url, login, direct):
        self.url, self.login, self.direct = url, login, direct
        self.adapter = SqlAdapter({"url": url}, Limits())

    def reopen(self, url=None, **limits):
        self.adapter.close()
        self.adapter = SqlAdapter({"url": url or self.url}, Limits(**limits))

    def call(self, statement, params=None, *, read_only=True, seconds=20, **endpoint):
        endpoint["statement"] = statement
        attempt = Attempt(endpoint, params or {}, Deadline.after(seconds), read_only, self.login)
        return self.adapter.execute(attempt)

    def read(self, statement, params=None, **options):
        return self.call(statement, params, **options).value

    def write(self, statement, params=None, **options):
        return self.call(statement, params, read_only=False, **options).value

    def value(self, expression, **params):
        return self.read(f"SELECT {expression} AS v", params)[0]["v"]

    def quantities(self):
        return [qty for (qty,) in self.direct.execute("SELECT qty FROM bins ORDER BY code").fetchall()]

    def sessions(self):
        """How many connections the adapter has to this PostgreSQL database."""
        ours = "datname = current_database() AND application_name = 'agent-reach'"
        count = f"SELECT count(*) FROM pg_stat_activity WHERE {ours}"
        return self.direct.execute(count).fetchone()[0]


class Relay(socketserver.ThreadingTCPServer):
    """Forwards to a loopback port. When the client sends `cut_at`, that arrives but no answer comes back."""

    daemon_threads = True

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), None)
        self.target_port = target_port
        self.port = self.server_address[1]
        self.cut_at = None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def finish_request(self, client, _address):
        with socket.create_connection(("127.0.0.1", self.target_port)) as server, suppress(OSError):
            answers = threading.Thread(target=self._pass_answers, args=[server, client], daemon=True)
            answers.start()
            while data := client.recv(65536):
                if self.cut_at and self.cut_at in data:
                    client.shutdown(socket.SHUT_RDWR)
                server.sendall(data)
            server.shutdown(socket.SHUT_WR)
            answers.join()

    @staticmethod
    def _pass_answers(server, client):
        with suppress(OSError):
            while data := server.recv(65536):
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
