"""HTTP/1.1 on one stream. h11 does the framing, and refuses what would break it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import h11

from reach_base.http.stream import DeadlineStream, PeerStoppedReading

MAX_HEAD_BYTES = 100 * 1024
_READ_BYTES = 64 * 1024


class Wire:
    """Raises `OSError`, `ValueError` or `h11.ProtocolError`."""

    def __init__(self, stream: DeadlineStream) -> None:
        self._stream = stream
        self._framing = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)

    def ask(self, method: str, target: str, headers: Mapping[str, str], body: bytes | None = None) -> h11.Response:
        """Send a request, and give the head of its reply."""
        framing = self._framing
        if framing.our_state is h11.DONE:
            framing.start_next_cycle()
        encoded = [(name.encode("ascii"), value.encode("latin-1")) for name, value in headers.items()]
        request = framing.send(h11.Request(method=method, target=target.encode(), headers=encoded))
        if body:
            request += framing.send(h11.Data(body))
        request += framing.send(h11.EndOfMessage())
        # A service may refuse an upload and hang up halfway, and its reply says why.
        with suppress(PeerStoppedReading):
            self._stream.write(request)
        while isinstance(event := self._next_event(), h11.InformationalResponse):
            pass
        if not isinstance(event, h11.Response):
            raise h11.RemoteProtocolError("no reply")
        return event

    def body(self) -> Iterator[bytes]:
        while isinstance(event := self._next_event(), h11.Data):
            yield bytes(event.data)

    def can_ask_again(self) -> bool:
        # Bytes past the end of one reply would be read as the next call's.
        framing = self._framing
        return framing.our_state is framing.their_state is h11.DONE and not framing.trailing_data[0]

    def _next_event(self) -> object:
        while (event := self._framing.next_event()) is h11.NEED_DATA:
            self._framing.receive_data(self._stream.read(_READ_BYTES))
        return event
