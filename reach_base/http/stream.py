"""A socket whose every operation ends by one deadline.

A plain timeout starts again with each byte, so a dripping peer could hold a call for ever.
"""

import select
import socket
import ssl

from reach_base.deadline import Deadline


class DeadlineStream:
    """Raises `OSError`, which is a `TimeoutError` at the deadline."""

    def __init__(self, connected: socket.socket, deadline: Deadline) -> None:
        self._socket = connected
        self.begin(deadline)

    @classmethod
    def connect(cls, addresses: list[str], port: int, deadline: Deadline) -> "DeadlineStream":
        address, *others = addresses
        try:
            # An address that never answers must leave time for the others.
            connected = socket.create_connection((address, port), _time_left(deadline) / len(addresses))
        except OSError:
            if not others:
                raise
            return cls.connect(others, port, deadline)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return cls(connected, deadline)

    def begin(self, deadline: Deadline) -> None:
        """Start an exchange."""
        self._deadline = deadline
        self.written = False

    def secure(self, context: ssl.SSLContext, host: str) -> None:
        self._socket.settimeout(_time_left(self._deadline))
        self._socket = context.wrap_socket(self._socket, server_hostname=host.rstrip("."))

    def read(self, max_bytes: int) -> bytes:
        self._socket.settimeout(_time_left(self._deadline))
        return self._socket.recv(max_bytes)

    def write(self, buffer: bytes) -> None:
        unsent = memoryview(buffer)
        while unsent:
            self._socket.settimeout(_time_left(self._deadline))
            self.written = True
            unsent = unsent[self._socket.send(unsent) :]

    def readable(self) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()


def _time_left(deadline: Deadline) -> float:
    if seconds := deadline.remaining():
        return seconds
    raise TimeoutError
