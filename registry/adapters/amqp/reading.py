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

from amqp import Message

from reach_base import exact_json
from registry.adapters import payloads, placeholders, queues
from registry.adapters.amqp.connection import Overflow, Session, body_of
from registry.adapters.base import Attempt, Reply
from registry.adapters.errors import NotSent, RolledBack

RECEIPTS = "receipts"
_RECEIPT = re.compile("[0-9a-f]{24}")
# Only a quorum queue adds it.
_DELIVERY_COUNT = "x-delivery-count"
_SHOWN_PROPERTIES = ("message_id", "correlation_id", "content_type", "content_encoding", "type", "timestamp")
_UNREADABLE = "has properties that cannot be read, such as an id that is not UTF-8 text"


class _Unreadable(Exception):
    """The library gave up on a message, and cannot go on to the next."""


def read(session: Session, attempt: Attempt, counting_queues: set[str]) -> Reply:
    """`counting_queues` remembers those that may drop a message once it has been shown too often."""
    queue, messages, note = attempt.endpoint["queue"], [], None
    _refuse_if_counting(attempt, counting_queues)
    waiting = 0
    try:
        for _ in range(int(attempt.endpoint.get("max_messages", queues.DEFAULT_MAX_MESSAGES))):
            if (message := _next(session, queue)) is None:
                waiting = 0
                break
            if _DELIVERY_COUNT in (message.headers or ()):
                counting_queues.add(queue)
                _refuse_if_counting(attempt, counting_queues)
            messages.append(_shown(message, attempt))
            waiting = message.delivery_info["message_count"]
    except Overflow:
        if not messages:
            raise
        note = "the next message would not fit the reply"
    except _Unreadable:
        if not messages:
            raise RolledBack(f"The first message {_UNREADABLE}.", code="unexpected_reply", transient=False) from None
        note = f"the next message {_UNREADABLE}"
    return Reply({"messages": messages, "remaining": waiting}, note)


def acknowledge(session: Session, attempt: Attempt, message_bytes: int) -> Reply:
    wanted, tags = Counter(receipts_of(attempt.params)), []
    try:
        for _ in range(queues.MAX_MESSAGES):
            session.allow(message_bytes)
            if not wanted.total() or (message := _next(session, attempt.endpoint["queue"])) is None:
                break
            if wanted[receipt := _receipt(message)]:
                wanted[receipt] -= 1
                tags.append(message.delivery_tag)
    except Overflow:
        cause = f"Nothing was removed: a message of over {message_bytes:,} bytes comes before one of these."
        raise RolledBack(cause, code="reply_too_large", transient=False) from None
    except _Unreadable:
        cause = f"Nothing was removed: a message before one of these {_UNREADABLE}."
        raise RolledBack(cause, code="unexpected_reply", transient=False) from None
    session.allow(message_bytes)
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


def _next(session: Session, queue: str) -> Any:
    try:
        return session.channel.basic_get(queue)
    except (ValueError, OverflowError):
        raise _Unreadable from None


def _refuse_if_counting(attempt: Attempt, counting_queues: set[str]) -> None:
    if attempt.read_only and attempt.endpoint["queue"] in counting_queues:
        cause = "This queue counts each look towards its delivery limit, so the capability needs `action: write`."
        raise NotSent(cause, code="read_only_violation", transient=False)


def _shown(message: Message, attempt: Attempt) -> dict[str, Any]:
    properties = {name: message.properties[name] for name in _SHOWN_PROPERTIES if name in message.properties}
    return {
        "receipt": _receipt(message),
        "routing_key": message.delivery_info["routing_key"],
        **properties,
        "headers": _as_json(message.headers or {}),
        **queues.shown_body(body_of(message), attempt.endpoint),
    }


def _receipt(message: Message) -> str:
    """The same on every delivery. Two messages share one only if nothing tells them apart."""
    headers = {name: value for name, value in (message.headers or {}).items() if name != _DELIVERY_COUNT}
    route = [message.delivery_info[name] for name in ("exchange", "routing_key")]
    described = exact_json.digest(_as_json([route, message.properties | {"application_headers": headers}]))
    return hashlib.sha256(described + body_of(message)).hexdigest()[:24]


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
