"""Reads messages from server-sent events."""

import asyncio
from collections.abc import Awaitable, Callable

from reach_base.event_loop import inline_or_thread
from registry.adapters.mcp.messages import Message, parse_message

# Is given each message, and says whether to stop reading.
Take = Callable[[Message], Awaitable[bool]]


class EventReader:
    """Hands on the messages of one body. A body that is plain JSON has none."""

    def __init__(self, take: Take) -> None:
        self._take = take
        self._events = Events()
        self._begun = self._done = False

    async def read(self, piece: bytes) -> bool:
        """Take in a piece, and say whether that was enough."""
        if piece and not self._begun:
            self._begun, self._done = True, piece.startswith(b"{")
        for number, data in enumerate(() if self._done else self._events.feed(piece)):
            if number:
                await asyncio.sleep(0)  # One piece can hold thousands.
            if await self._take(await inline_or_thread(parse_message, data)):
                self._done = True
                return True
        return False

    async def finish(self) -> None:
        """Take the last event, as some servers leave out the empty line that ends it."""
        await self.read(b"\n\n")


class Events:
    """Splits a stream into the data of its events as it comes, since a server need not end it."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, piece: bytes) -> list[bytes]:
        """Return the data of each event that this piece completes."""
        if not piece:
            return []
        rest = piece.removeprefix(b"\n") if self._after_return else piece
        self._after_return = piece.endswith(b"\r")
        ends, complete = rest.splitlines(), []
        unfinished = ends.pop() if ends and not rest.endswith((b"\r", b"\n")) else b""
        for end in ends:
            line = bytes(self._line) + end
            self._line.clear()
            if line.startswith(b"data:"):
                self._data.append(line.removeprefix(b"data:"))
            elif not line and self._data:
                complete.append(b"\n".join(self._data))
                self._data = []
        self._line += unfinished
        return complete
