"""Kombu's broker in memory, with a worker that sleeps until a message comes. Kombu's own can only poll."""

import threading
from queue import Empty
from typing import Any

from kombu.transport import memory

_arrived = threading.Event()


class Channel(memory.Channel):
    def _put(self, queue: str, message: Any, **kwargs: Any) -> None:
        super()._put(queue, message, **kwargs)
        _arrived.set()


class Transport(memory.Transport):
    Channel = Channel
    cycle: Any

    def drain_events(self, connection: Any, timeout: float | None = None, **_: Any) -> None:
        """Delivers one message, or returns when there may be one. Celery calls this in a loop."""
        # Cleared before looking, so that a message which comes in between ends the wait.
        _arrived.clear()
        try:
            self.cycle.get(self._deliver, timeout=timeout)
        except Empty:
            if not _arrived.wait(timeout):
                raise TimeoutError from None
