"""Sends requests to one origin: once each, with no redirects, cookies, or settings from the environment."""

import threading
from functools import cached_property

from reach_base.addresses import url_problem
from reach_base.deadline import Deadline
from reach_base.http.client_certificates import ClientCertificate
from reach_base.http.connection import Connection, Dial, Route
from reach_base.http.errors import RequestNotSent
from reach_base.http.messages import Origin, Request, Response
from reach_base.http.pool import IDLE_SECONDS, IdleConnections
from reach_base.phases import phase

# A request that crosses the server's close cannot be told from one that ran. Servers keep an idle
# connection for a second at the least, so a write takes none that is near that age.
WRITE_IDLE_SECONDS = 0.8


class HttpTransport:
    """Safe to share between threads. Nothing is opened or loaded before the first request."""

    def __init__(
        self,
        url: str,
        *,
        reply_bytes: int,
        max_connections: int,
        ca_cert: str | None = None,
        proxy: str | None = None,
        dial: Dial | None = None,
    ) -> None:
        self._url = url
        self._proxy = proxy
        self._dial = dial
        self._ca_cert = ca_cert
        self._reply_bytes = reply_bytes
        self._slots = threading.Semaphore(max_connections)
        # A connection speaks for the certificate that opened it, so each certificate has its own.
        self._idle: dict[ClientCertificate | None, IdleConnections] = {}
        self._closed = False

    @cached_property
    def route(self) -> Route:
        proxy = _checked_origin("The proxy's address", self._proxy) if self._proxy else None
        return Route(_checked_origin("The address", self._url), proxy, self._ca_cert, self._dial)

    def send(
        self,
        request: Request,
        deadline: Deadline,
        certificate: ClientCertificate | None = None,
        *,
        read_only: bool = False,
    ) -> Response:
        """The whole reply, whatever its status. Raises a subclass of `TransportError`."""
        if not self._slots.acquire(timeout=deadline.remaining()):
            raise RequestNotSent("No connection to the service became free in time.", timed_out=True)
        try:
            pool = self._pool(certificate)
            idle = pool.take(IDLE_SECONDS if read_only else WRITE_IDLE_SECONDS)
            connection = idle or self._connect(deadline, certificate)
            try:
                return connection.exchange(request, deadline, self._reply_bytes)
            finally:
                pool.put(connection)
        finally:
            self._slots.release()

    def open_connection(self, deadline: Deadline, certificate: ClientCertificate | None = None) -> None:
        """Connect now, for a later request to use. Raises `RequestNotSent`."""
        self._pool(certificate).put(self._connect(deadline, certificate))

    def _pool(self, certificate: ClientCertificate | None) -> IdleConnections:
        pool = self._idle.get(certificate) or self._idle.setdefault(certificate, IdleConnections())
        if self._closed:
            pool.close()
        return pool

    def _connect(self, deadline: Deadline, certificate: ClientCertificate | None) -> Connection:
        with phase("connect"):
            return Connection(self.route, deadline.for_connecting(), certificate)

    def close(self) -> None:
        """Drop idle connections. Running and later requests still work, and keep none."""
        self._closed = True
        for pool in list(self._idle.values()):
            pool.close()


def _checked_origin(subject: str, url: str) -> Origin:
    if problem := url_problem(url):
        raise RequestNotSent(f"{subject} {problem}.", permanent=True)
    return Origin.of(url)
