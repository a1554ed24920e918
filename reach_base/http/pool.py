"""A stack of idle connections. httpx's pool scans all of its own, under one lock, for each request."""

import threading
from collections import deque

from reach_base.http.connection import Connection

# Short enough that a service's new address is soon found, and that no firewall has forgotten the connection.
IDLE_SECONDS = 30.0


class IdleConnections:
    def __init__(self) -> None:
        self._stack: deque[Connection] = deque()
        self._lock = threading.Lock()
        self._sweep_timer: threading.Timer | None = None
        self._closed = False

    def take(self, max_idle_seconds: float) -> Connection | None:
        """The latest connection if it is fit for use. An unfit one is closed, making room for a new one."""
        with self._lock:
            connection = self._stack.pop() if self._stack else None
        if connection and (connection.idle_seconds() > max_idle_seconds or connection.hung_up()):
            connection.close()
            return None
        return connection

    def put(self, connection: Connection) -> None:
        with self._lock:
            if self._closed or not connection.finished_cleanly():
                connection.close()
                return
            self._stack.append(connection)
            if self._sweep_timer is None:
                self._schedule_sweep()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._sweep_timer:
                self._sweep_timer.cancel()
            while self._stack:
                self._stack.pop().close()

    def _schedule_sweep(self) -> None:
        self._sweep_timer = threading.Timer(IDLE_SECONDS - self._stack[0].idle_seconds(), self._sweep)
        self._sweep_timer.daemon = True
        self._sweep_timer.start()

    def _sweep(self) -> None:
        with self._lock:
            self._sweep_timer = None
            while self._stack and self._stack[0].idle_seconds() >= IDLE_SECONDS:
                self._stack.popleft().close()
            if self._stack:
                self._schedule_sweep()
