"""Takes one message off the wire, whatever it holds.

The library's `basic_get` gives up the connection over a property that it cannot decode, and keeps a body of any size.
Either would put every message behind that one out of reach.
"""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

from amqp import Message, spec
from amqp.exceptions import FrameSyntaxError
from amqp.serialization import loads

from registry.adapters import payloads
from registry.adapters.amqp.connection import Session

# A quorum queue adds these, the second from RabbitMQ 4.3 on. They differ with each delivery.
_DELIVERY_COUNTS = frozenset(("x-delivery-count", "x-acquired-count"))
HEADERS = "application_headers"

_ENCODED_DELIVERY_COUNT = re.compile(rb"\x10x-(?:delivery|acquired)-countl.{8}", re.DOTALL)
_METHOD_FRAME, _HEADER_FRAME, _BODY_FRAME = 1, 2, 3
# RabbitMQ's frames, with room for what surrounds one.
_FRAME_BYTES = 2**17 + 8


@dataclass(frozen=True)
class Delivery:
    tag: int
    exchange: Any
    routing_key: Any
    # How many messages are behind it.
    waiting: int
    # Headers that cannot be decoded are bytes.
    properties: dict[str, Any]
    # None if it is over the limit.
    body: bytes | None
    body_digest: bytes
    kept_bytes: int

    @property
    def is_counted(self) -> bool:
        headers = self.properties.get(HEADERS, {})
        if isinstance(headers, bytes):
            return bool(_ENCODED_DELIVERY_COUNT.search(headers))
        return not _DELIVERY_COUNTS.isdisjoint(headers)

    @property
    def lasting_properties(self) -> dict[str, Any]:
        """Those that are the same on every delivery."""
        headers = self.properties.get(HEADERS, {})
        if isinstance(headers, bytes):
            return self.properties | {HEADERS: _ENCODED_DELIVERY_COUNT.sub(b"", headers)}
        return self.properties | {HEADERS: {name: headers[name] for name in headers if name not in _DELIVERY_COUNTS}}


def next_delivery(session: Session, queue: str, limit: int) -> Delivery | None:
    """None if the queue is empty. The message stays the broker's until it is acknowledged."""
    session.channel.send_method(spec.Basic.Get, "Bsb", (0, queue, False))
    answer = _frame(session, _METHOD_FRAME, limit)
    if _method_of(answer) == spec.Basic.GetEmpty:
        return None
    (tag, _redelivered), offset = loads("Lb", answer, 4)
    exchange, offset = _short_text(answer, offset)
    routing_key, offset = _short_text(answer, offset)
    (waiting,), _ = loads("l", answer, offset)
    header = _frame(session, _HEADER_FRAME, limit)
    (_class, _weight, left), offset = loads("BBL", header, 0)
    fits, pieces, digest = left <= limit, [], hashlib.sha256()
    while left > 0:
        digest.update(piece := _frame(session, _BODY_FRAME, limit))
        left -= len(piece)
        if fits:
            pieces.append(piece)
    body, kept = b"".join(pieces) if fits else None, len(header) + sum(map(len, pieces))
    return Delivery(tag, exchange, routing_key, waiting, _properties(header, offset), body, digest.digest(), kept)


def _frame(session: Session, kind: int, limit: int) -> bytes:
    """The next one of the answer. Any other goes to the library, which raises if it is the broker's refusal."""
    while True:
        session.allow(max(limit, _FRAME_BYTES))
        frame = found, _channel, payload = session.connection.transport.read_frame()
        if found == kind and (kind != _METHOD_FRAME or _method_of(payload) in (spec.Basic.GetOk, spec.Basic.GetEmpty)):
            return payload
        session.connection.on_inbound_frame(frame)


def _method_of(payload: bytes) -> tuple[int, ...]:
    return tuple(loads("BB", payload, 0)[0])


def _properties(header: bytes, offset: int) -> dict[str, Any]:
    (flags,), offset = loads("B", header, offset)
    properties = {}
    for place, (name, kind) in enumerate(Message.PROPERTIES):
        if not flags & (0x8000 >> place):
            continue
        if kind == "s":
            properties[name], offset = _short_text(header, offset)
        elif kind == "F":
            properties[name], offset = _table(header, offset)
        else:
            (properties[name],), offset = loads(kind, header, offset)
    return properties


def _short_text(data: bytes, offset: int) -> tuple[Any, int]:
    end = offset + 1 + data[offset]
    return payloads.text_or_blob(data[offset + 1 : end]), end


def _table(data: bytes, offset: int) -> tuple[Any, int]:
    (encoded,), end = loads("x", data, offset)
    try:
        return loads("F", data, offset)[0][0], end
    except (ValueError, OverflowError, OSError, RecursionError, FrameSyntaxError):
        # As for a time that was given in milliseconds, and so lies beyond the calendar.
        return encoded, end
