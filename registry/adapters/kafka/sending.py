"""Publishes one message, once, and waits until all replicas in sync have it."""

from collections.abc import Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from registry.adapters import placeholders, queues
from registry.adapters.base import Attempt, Config, Reply
from registry.adapters.errors import AdapterError, NoAnswer, NotSent, RolledBack
from registry.adapters.kafka.clients import REFUSALS, Cluster, refusal

_LONGEST_BACKOFF_MS = 300_000
_SETTINGS = {
    "acks": "all",
    "linger.ms": 0,
    "retries": 0,
    # A change of leader is retried whatever `retries` says, though the old leader may have stored the message.
    "retry.backoff.ms": _LONGEST_BACKOFF_MS,
    "retry.backoff.max.ms": _LONGEST_BACKOFF_MS,
    # So it expires before any such retry is due.
    "message.timeout.ms": _LONGEST_BACKOFF_MS // 2,
    # Java's, so that a key goes to the same partition as from other producers.
    "partitioner": "murmur2_random",
    # The broker has its own limit, and the gateway one for requests.
    "message.max.bytes": 100_000_000,
}


def message_of(endpoint: Config, params: Mapping[str, Any]) -> dict[str, Any]:
    """Raises `InvalidInput`."""
    return {
        "key": placeholders.fill(endpoint["key"], params).encode() if "key" in endpoint else None,
        "headers": queues.headers_of(endpoint, params),
        "value": queues.body_of(endpoint, params, "key"),
    }


def publish(cluster: Cluster, attempt: Attempt) -> Reply:
    topic, message = attempt.endpoint["topic"], message_of(attempt.endpoint, attempt.params)
    repeatable = {"idempotency-key": attempt.idempotency_key} if attempt.idempotency_key else {}
    message["headers"] = {**attempt.trace_headers, **repeatable, **message["headers"]}
    reports: list[tuple[KafkaError | None, Any]] = []
    with cluster.client(Producer, _SETTINGS) as producer:
        cluster.partitions(producer, topic)
        if attempt.deadline.passed():
            raise NotSent("The time ran out before the message was sent.", code="timeout")
        try:
            producer.produce(topic, **message, on_delivery=lambda *report: reports.append(report))
        except KafkaException as error:
            raise _failure(error.args[0]) from None
        while not reports and (seconds := attempt.deadline.remaining()):
            producer.poll(seconds)
        if not reports:
            producer.purge(blocking=False)
            raise NoAnswer("Kafka did not confirm the message in time.", code="timeout")
    failure, stored = reports[0]
    if failure:
        raise _failure(failure)
    return Reply({"topic": topic, "partition": stored.partition(), "offset": stored.offset()})


def _failure(error: KafkaError) -> AdapterError:
    if error.code() in REFUSALS:
        return refusal(error)
    if error.code() == KafkaError.NOT_ENOUGH_REPLICAS:
        return RolledBack(f"Kafka stored nothing: {error.str()}.", status=error.name())
    return NoAnswer(f"Kafka did not confirm the message: {error.str()}.", status=error.name())
