"""Publishes a message with the broker's confirmation, and optionally waits for a reply."""

import uuid

from amqp import Message
from amqp.exceptions import MessageNacked

from registry.adapters import errors, payloads, placeholders, queues
from registry.adapters.amqp.connection import Session
from registry.adapters.base import Attempt, Config, Params, Reply

MAX_NAME_BYTES = 255
# All headers must fit one frame, of 128 KB by default.
MAX_HEADER_BYTES = 32_000
_PERSISTENT = 2


def message_of(endpoint: Config, params: Params) -> tuple[str, dict[str, str], bytes]:
    """Build a message's routing key, headers and body from the parameters. Raises `InvalidInput`."""
    template, headers = endpoint.get("routing_key", ""), queues.headers_of(endpoint, params)
    routing_key = placeholders.fill(template, params, _one_word)
    if len(routing_key.encode()) > MAX_NAME_BYTES:
        name = placeholders.names_in(template)[0]
        raise placeholders.invalid_field(name, f"is too long: a routing key may have {MAX_NAME_BYTES} bytes")
    if len("".join(headers.values()).encode()) > MAX_HEADER_BYTES:
        raise placeholders.invalid_field("", f"The headers may have {MAX_HEADER_BYTES:,} bytes in all")
    return routing_key, headers, queues.body_of(endpoint, params, "routing_key")


def publish(session: Session, attempt: Attempt) -> Reply:
    return Reply({"message_id": _send(session, attempt), "confirmed": True})


def request(session: Session, attempt: Attempt) -> Reply:
    """Publish and wait for the reply, on a queue that belongs to this connection and so to this call alone."""
    channel, correlation_id = session.channel, uuid.uuid4().hex
    replies: list[Message] = []
    queue = channel.queue_declare(exclusive=True).queue
    channel.basic_consume(queue, no_ack=True, callback=replies.append)
    # A request that no worker took in time is dropped, and not carried out long after its caller gave up.
    expiration = str(max(1, int(attempt.deadline.remaining() * 1000)))
    _send(session, attempt, reply_to=queue, correlation_id=correlation_id, expiration=expiration)
    while True:
        for reply in replies:
            if reply.properties.get("correlation_id", correlation_id) == correlation_id:
                # The library gives an empty body as text.
                body = reply.body if isinstance(reply.body, bytes) else b""
                return Reply(payloads.decoded(body, attempt.endpoint.get("format", "json"), "The reply"))
        replies.clear()
        session.connection.drain_events()


def _send(session: Session, attempt: Attempt, **properties: str) -> str:
    endpoint, channel = attempt.endpoint, session.channel
    routing_key, headers, body = message_of(endpoint, attempt.params)
    message_id = attempt.idempotency_key or uuid.uuid4().hex
    message = Message(
        body,
        message_id=message_id,
        content_type=payloads.CONTENT_TYPES[endpoint.get("format", "json")],
        delivery_mode=_PERSISTENT,
        application_headers={**attempt.trace_headers, **headers},
        **properties,
    )
    # The broker also confirms a message that no queue took, after handing it back.
    returned = []
    channel.events["basic_return"].add(lambda error, *_: returned.append(error))
    session.sent = True
    try:
        channel.basic_publish_confirm(message, endpoint.get("exchange", ""), routing_key, mandatory=True)
    except MessageNacked:
        # Of several queues, some may have taken it.
        raise errors.ServiceFault("The broker could not store the message in every queue; one may be full.") from None
    if returned:
        cause = f"No queue is bound to the routing key '{routing_key}', so the message was not delivered."
        raise errors.BusinessRefusal(cause, code="unroutable", status=returned[0].reply_code)
    session.confirmed = True
    return message_id


def _one_word(name: str, text: str) -> str:
    if not text or "." in text:
        raise placeholders.invalid_field(name, "is one word of a routing key, so it cannot be empty or hold a dot")
    return text
