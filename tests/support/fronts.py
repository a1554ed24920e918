"""Stands before a real TCP server, counts the requests that pass, and can keep an answer from its client."""

import select
import socket
from contextlib import contextmanager

from tests.support.http_service import CLOSE, HANG, serve_on_loopback


class Front:
    """A request is whatever holds the bytes of `mark`. The server always gets it."""

    def __init__(self, server_port, mark):
        self.port = None
        self.requests = 0
        self._server_port, self._mark, self._fault = server_port, mark, None

    def hanging(self):
        return self._failing(HANG)

    def dropping(self):
        return self._failing(CLOSE)

    def is_request(self, piece):
        return self._mark in piece

    @contextmanager
    def _failing(self, fault):
        self._fault = fault
        try:
            yield
        finally:
            self._fault = None

    def relay(self, client):
        with socket.create_connection(("127.0.0.1", self._server_port)) as server:
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            fault = None
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (piece := source.recv(1 << 20)):
                    return
                if source is client:
                    if self.is_request(piece):
                        self.requests += 1
                        fault = self._fault
                    server.sendall(piece)
                elif fault == CLOSE:
                    return
                elif fault is None:
                    client.sendall(piece)


@contextmanager
def run_front(front):
    front.port, stop = serve_on_loopback(front.relay)
    try:
        yield front
    finally:
        stop()
