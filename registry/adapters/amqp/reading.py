"""Reading takes two calls, so that no failure can lose a message.

`read` shows messages and leaves them in the queue. `acknowledge` removes those whose receipts it is given,
and a caller has a receipt only if the message has reached it.
"""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from reach_base import exact_json
from reach_base.reply_limits import limits
from registry.adapters import payloads, placeholders, queues
from registry.adapters.amqp.connection import Session
from registry.adapters.amqp.deliveries import HEADERS, Delivery
from registry.adapters.amqp.quorum_queues import QuorumGuard
from registry.adapters.base import Attempt, Reply

RECEIPTS = "receipts"
_RECEIPT = re.compile("[0-9a-f]{24}")
_SHOWN_PROPERTIES = ("message_id", "correlation_id", "content_type", "content_encoding", "type", "timestamp")


def read(session: Session, attempt: Attempt, limit: int, guard: QuorumGuard) -> Reply:
    messages: list[dict[str, Any]] = []
    notes, waiting, room, values = [], 0, limit, 0
    for _ in range(int(attempt.endpoint.get("max_messages", queues.DEFAULT_MAX_MESSAGES))):
        if (message := guard.next_delivery(session, attempt.endpoint, limit)) is None:
            waiting = 0
            break
        room -= message.kept_bytes
        values += queues.values_in_body(message.body, attempt.endpoint)
        if (room < 0 or values > limits.max_values) and messages:
            notes.append("the next message would not fit the reply")
            break
        if message.body is None:
            notes.append(f"each body of over {limit:,} bytes")
        messages.append(_shown(message, attempt))
        waiting = message.waiting
    return Reply({"messages": messages, "remaining": waiting}, "; ".join(dict.fromkeys(notes)) or None)


def acknowledge(session: Session, attempt: Attempt, limit: int, guard: QuorumGuard) -> Reply:
    wanted, tags = Counter(receipts_of(attempt.params)), []
    for _ in range(queues.MAX_MESSAGES):
        if not wanted.total() or (message := guard.next_delivery(session, attempt.endpoint, limit)) is None:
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


def receipts_of(params: Mapping[str, Any]) -> list[str]:
    """Raises `InvalidInput`."""
    placeholders.refuse_unused(params, [RECEIPTS])
    receipts = params.get(RECEIPTS)
    if not (isinstance(receipts, list) and 0 < len(receipts) <= queues.MAX_MESSAGES):
        raise placeholders.unfit(RECEIPTS, f"must be a list of 1 to {queues.MAX_MESSAGES:,} receipts")
    if not all(isinstance(each, str) and _RECEIPT.fullmatch(each) for each in receipts):
        raise placeholders.unfit(RECEIPTS, "must hold receipts exactly as they came with the messages")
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
    """The same on every delivery. Two messages share one only if nothing tells them apart."""
    described = exact_json.digest(_as_json([message.exchange, message.routing_key, message.lasting_properties]))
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
