"""Keeps reading and acknowledging away from queues that drop a message once it has been looked at too often."""

import re

from amqp.exceptions import PreconditionFailed

from registry.adapters.amqp.connection import Session
from registry.adapters.amqp.deliveries import Delivery, next_delivery
from registry.adapters.base import Config
from registry.adapters.errors import NotSent

DEAD_LETTERS = "dead_letters"
# From this version on, RabbitMQ names a queue's type when it refuses a consumer's argument.
_NAMES_QUEUE_TYPES = (3, 10)


class QuorumGuard:
    """Remembers which of one broker's queues are quorum queues."""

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
        raise NotSent(cause, code="read_only_violation", transient=False)


def _broker_says_quorum(session: Session, queue: str) -> bool:
    """AMQP cannot ask for a queue's type. Asking to consume it as a stream is refused, and delivers nothing."""
    server = session.connection.server_properties
    version = tuple(map(int, re.findall(r"\d+", str(server.get("version")))[:2]))
    if server.get("product") != "RabbitMQ" or version < _NAMES_QUEUE_TYPES:
        return False
    try:
        session.channel.basic_consume(queue, arguments={"x-stream-offset": "next"})
    except PreconditionFailed as refusal:
        return str(refusal.reply_text).endswith("rabbit_quorum_queue")
    raise NotSent("The queue is a stream, which cannot be read here.", code="bad_endpoint", transient=False)
