"""Reading takes two calls, so that no failure can lose a message.

`read` shows messages and leaves them in the queue. `acknowledge` removes those whose receipts it is given,
and a caller has a receipt only if the message has reached it.
"""

import hashlib
import math
import re
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from amqp import Message, spec
from amqp.exceptions import FrameSyntaxError, PreconditionFailed
from amqp.serialization import loads

from reach_base import exact_json
from reach_base.reply_limits import limits
from registry.adapters import errors, payloads, placeholders, queues
from registry.adapters.amqp.connection import Session
from registry.adapters.base import Attempt, Config, Params, Reply

RECEIPTS = "receipts"
_RECEIPT = re.compile("[0-9a-f]{24}")
_SHOWN_PROPERTIES = ("message_id", "correlation_id", "content_type", "content_encoding", "type", "timestamp")

DEAD_LETTERS = "dead_letters"
# From this version on, RabbitMQ names a queue's type when it refuses a consumer's argument.
_NAMES_QUEUE_TYPES = (3, 10)

# A quorum queue adds these, the second from RabbitMQ 4.3 on. They differ with each delivery.
_DELIVERY_COUNTS = frozenset(("x-delivery-count", "x-acquired-count"))
HEADERS = "application_headers"

_ENCODED_DELIVERY_COUNT = re.compile(rb"\x10x-(?:delivery|acquired)-countl.{8}", re.DOTALL)
_METHOD_FRAME, _HEADER_FRAME, _BODY_FRAME = 1, 2, 3
# RabbitMQ's largest frame, with its header and end marker.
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
    def stable_properties(self) -> dict[str, Any]:
        """The properties that are the same on every delivery."""
        headers = self.properties.get(HEADERS, {})
        if isinstance(headers, bytes):
            return self.properties | {HEADERS: _ENCODED_DELIVERY_COUNT.sub(b"", headers)}
        return self.properties | {HEADERS: {name: headers[name] for name in headers if name not in _DELIVERY_COUNTS}}


class QuorumQueues:
    """Keeps reads away from quorum queues, which drop a message that has been delivered too often."""

    def __init__(self) -> None:
        self._is_quorum: dict[str, bool] = {}

    def next_delivery(self, session: Session, endpoint: Config, limit: int) -> Delivery | None:
        """Raises `NotSent` for a quorum queue, unless the endpoint says that it dead-letters."""
        queue = endpoint["queue"]
        if endpoint.get(DEAD_LETTERS):
            return next_delivery(session, queue, limit)
        if queue not in self._is_quorum:
            self._is_quorum[queue] = _broker_says_quorum(session, queue)
        if not self._is_quorum[queue]:
            message = next_delivery(session, queue, limit)
            # The broker may not have said, or the queue may have been replaced since.
            if not (message and message.is_counted):
                return message
            self._is_quorum[queue] = True
        cause = (
            "This is a quorum queue, which counts each look and drops a message at its delivery limit. "
            f"Give it a dead-letter exchange, then set `{DEAD_LETTERS}: true` on the endpoint."
        )
        raise errors.NotSent(cause, code="read_only_violation", transient=False)


def read(session: Session, attempt: Attempt, limit: int, quorum_queues: QuorumQueues) -> Reply:
    messages: list[dict[str, Any]] = []
    notes, waiting, bytes_left, values = [], 0, limit, 0
    for _ in range(int(attempt.endpoint.get("max_messages", queues.DEFAULT_MAX_MESSAGES))):
        if (message := quorum_queues.next_delivery(session, attempt.endpoint, limit)) is None:
            waiting = 0
            break
        bytes_left -= message.kept_bytes
        values += queues.values_in_body(message.body, attempt.endpoint)
        if (bytes_left < 0 or values > limits.max_values) and messages:
            notes.append("the next message would not fit the reply")
            break
        if message.body is None:
            notes.append(f"each body of over {limit:,} bytes")
        messages.append(_shown(message, attempt))
        waiting = message.waiting
    return Reply({"messages": messages, "remaining": waiting}, "; ".join(dict.fromkeys(notes)) or None)


def acknowledge(session: Session, attempt: Attempt, limit: int, quorum_queues: QuorumQueues) -> Reply:
    wanted, tags = Counter(receipts_of(attempt.params)), []
    for _ in range(queues.MAX_MESSAGES):
        if not wanted.total() or (message := quorum_queues.next_delivery(session, attempt.endpoint, limit)) is None:
            break
        if wanted[receipt := _receipt(message)]:
            wanted[receipt] -= 1
            tags.append(message.tag)
    session.allow(limit)
    session.sent = True
    for tag in tags:
        session.channel.basic_ack(tag)
    # An acknowledgement has no answer of its own. This one comes after the broker has handled them.
    session.channel.close()
    return Reply({"removed": len(tags), "not_found": list(wanted.elements())})


def receipts_of(params: Params) -> list[str]:
    """Return the call's receipts. Raises `InvalidInput`."""
    placeholders.refuse_unused(params, [RECEIPTS])
    receipts = params.get(RECEIPTS)
    if not (isinstance(receipts, list) and 0 < len(receipts) <= queues.MAX_MESSAGES):
        raise placeholders.invalid_field(RECEIPTS, f"must be a list of 1 to {queues.MAX_MESSAGES:,} receipts")
    if not all(isinstance(each, str) and _RECEIPT.fullmatch(each) for each in receipts):
        raise placeholders.invalid_field(RECEIPTS, "must hold receipts exactly as they came with the messages")
    return receipts


def _shown(message: Delivery, attempt: Attempt) -> dict[str, Any]:
    properties = {name: message.properties[name] for name in _SHOWN_PROPERTIES if name in message.properties}
    unshown = {"body": None, "unreadable": "The body is too large for a reply."}
    return {
        "receipt": _receipt(message),
        "routing_key": message.routing_key,
        **properties,
        "headers": _as_json(message.properties.get(HEADERS, {})),
        **(unshown if message.body is None else queues.shown_body(message.body, attempt.endpoint)),
    }


def _receipt(message: Delivery) -> str:
    """Hash a message. The result is the same on every delivery, and shared only by identical messages."""
    described = exact_json.digest(_as_json([message.exchange, message.routing_key, message.stable_properties]))
    return hashlib.sha256(described + message.body_digest).hexdigest()[:24]


def _as_json(value: Any) -> Any:
    match value:
        case dict():
            return {str(name): _as_json(item) for name, item in value.items()}
        case list():
            return [_as_json(item) for item in value]
        case bytes():
            return payloads.blob(value)
        case datetime():
            return value.replace(tzinfo=UTC).isoformat()
        case float():
            return Decimal(repr(value)) if math.isfinite(value) else str(Decimal(value))
    return value


def _broker_says_quorum(session: Session, queue: str) -> bool:
    """Find out a queue's type, which AMQP cannot ask for, from the refusal to consume it as a stream."""
    server = session.connection.server_properties
    version = tuple(map(int, re.findall(r"\d+", str(server.get("version")))[:2]))
    if server.get("product") != "RabbitMQ" or version < _NAMES_QUEUE_TYPES:
        return False
    try:
        session.channel.basic_consume(queue, arguments={"x-stream-offset": "next"})
    except PreconditionFailed as refusal:
        return str(refusal.reply_text).endswith("rabbit_quorum_queue")
    raise errors.NotSent("The queue is a stream, which cannot be read here.", code="bad_endpoint", transient=False)


def next_delivery(session: Session, queue: str, limit: int) -> Delivery | None:
    """Get the next message without acknowledging it, or None if the queue is empty.

    The library's `basic_get` drops the connection over a property that it cannot decode, and keeps a body of any size.
    Either would block every message behind that one.
    """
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
    """Read the answer's next frame. Any other frame goes to the library, which raises if it is a refusal."""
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
