"""A connection that is kept open for what the service pushes."""

import time
from collections.abc import Callable
from typing import NoReturn

from reach_base.deadline import Deadline
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError, NoAnswer
from registry.adapters.feeds import Feed
from registry.adapters.websocket.wire import Wire

# A connection that is silent for this long is pinged, and one that stays so for as long again is dead.
PING_SECONDS = 20
# Readable bytes may be only a part of a TLS record, whose rest is not worth a thread's wait.
READ_SECONDS = 0.05


class WebSocketFeed(Feed):
    def __init__(self, wire: Wire, reply_in: Callable[[bytes], Reply | None]) -> None:
        self._wire = wire
        self._reply_in = reply_in
        self._silent_since = time.monotonic()
        self._pinged = False

    def fileno(self) -> int:
        return self._wire.stream.fileno()

    def poll(self) -> Reply | None:
        if reply := self._next_read():
            return reply
        if self._wire.is_open:
            self._read_or_ping()
        if (reply := self._next_read()) is None and not self._wire.is_open:
            self._end(self._wire.ending())
        return reply

    def close(self) -> None:
        self.closed = True
        self._wire.close()

    def _next_read(self) -> Reply | None:
        while (message := self._wire.take()) is not None:
            if reply := self._reply_in(message):
                return reply
        return None

    def _read_or_ping(self) -> None:
        wire, now = self._wire, time.monotonic()
        wire.stream.begin(Deadline.after(READ_SECONDS))
        if wire.stream.readable():
            self._silent_since, self._pinged = now, False
            try:
                wire.read()
            except TimeoutError:
                pass
            except OSError as error:
                self._end(wire.failure(error))
        elif now - self._silent_since >= PING_SECONDS:
            if self._pinged:
                self._end(NoAnswer("The service no longer answers pings."))
            self._silent_since, self._pinged = now, True
            wire.ping()

    def _end(self, error: AdapterError) -> NoReturn:
        """Not transient, as a retry would open another feed and hide that messages may have been missed."""
        self.close()
        error.code = "feed_interrupted" if isinstance(error, NoAnswer) else error.code
        error.transient = False
        raise error
