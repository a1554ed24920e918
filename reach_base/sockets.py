"""TCP connections for protocols other than HTTP: to checked addresses only, and ended at a deadline."""

import os
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

from reach_base.addresses import resolve
from reach_base.deadline import Deadline


def connect(host: str, port: int, deadline: Deadline) -> socket.socket:
    """Open a blocking socket to one of the host's checked addresses. Raises `AddressRefused` or `OSError`."""
    addresses = resolve(host, port, deadline)
    while True:
        if not (seconds := deadline.remaining()):
            raise TimeoutError
        try:
            # An address that never answers must leave time for the others.
            connected = socket.create_connection((addresses[0], port), seconds / len(addresses))
        except OSError:
            if not (addresses := addresses[1:]):
                raise
        else:
            connected.settimeout(None)
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connected


@contextmanager
def cut_off_at(deadline: Deadline, connected: socket.socket) -> Iterator[None]:
    """Shut the socket down at the deadline.

    Its own timeout restarts with each byte, so a slow peer could outlast it.
    """
    # A copy, because TLS takes the original over.
    with socket.fromfd(connected.fileno(), connected.family, connected.type) as copy:
        watchdog = threading.Timer(deadline.remaining(), _shut_down, [copy])
        watchdog.daemon = True
        watchdog.start()
        try:
            yield
        finally:
            watchdog.cancel()
            watchdog.join()


@lru_cache(maxsize=64)
def tls_context(ca_cert: str) -> ssl.SSLContext:
    """Return a TLS context that trusts `ca_cert`, or the system's authorities.

    It announces no HTTP in the handshake.
    """
    context = ssl.create_default_context(cadata=ca_cert or None)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def is_own_connection(source: tuple[str, int], destination: tuple[str, int]) -> bool:
    """Whether a socket of this process made that connection. Any user of the machine can connect to loopback."""
    for name in sorted(map(int, os.listdir("/dev/fd")), reverse=True):
        with suppress(OSError):
            # Borrowed, not duplicated: closing a copy of a file's descriptor would drop this process's locks on it.
            borrowed = socket.socket(fileno=name)
            try:
                if borrowed.type == socket.SOCK_STREAM and (borrowed.getsockname(), borrowed.getpeername()) == (
                    source,
                    destination,
                ):
                    return True
            finally:
                borrowed.detach()
    return False


def _shut_down(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
