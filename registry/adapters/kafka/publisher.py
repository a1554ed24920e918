"""Publishes one message, once, and waits until all replicas in sync have it."""

import random
import time
from collections.abc import Mapping
from typing import Any

from kafka.errors import NotEnoughReplicasError
from kafka.partitioner import murmur2
from kafka.protocol.producer import ProduceRequest
from kafka.record import MemoryRecordsBuilder

from registry.adapters import placeholders, queues
from registry.adapters.base import Attempt, Config, Reply
from registry.adapters.errors import NoAnswer, RolledBack
from registry.adapters.kafka.cluster import Cluster, raise_for
from registry.adapters.servers import Server

_ALL_REPLICAS = -1


def message_of(endpoint: Config, params: Mapping[str, Any]) -> dict[str, Any]:
    """Build a message's key, headers and value from the parameters. Raises `InvalidInput`."""
    return {
        "key": placeholders.fill(endpoint["key"], params).encode() if "key" in endpoint else None,
        "headers": queues.headers_of(endpoint, params),
        "value": queues.body_of(endpoint, params, "key"),
    }


def publish(cluster: Cluster, attempt: Attempt) -> Reply:
    topic, message = attempt.endpoint["topic"], message_of(attempt.endpoint, attempt.params)
    repeatable = {"idempotency-key": attempt.idempotency_key} if attempt.idempotency_key else {}
    batch = _batch(message["key"], message["value"], {**attempt.trace_headers, **repeatable, **message["headers"]})
    leaders = cluster.leaders(topic)
    partition = _partition_for(message["key"], leaders)
    answer = cluster.connection(leaders.get(partition)).request(
        ProduceRequest,
        acks=_ALL_REPLICAS,
        timeout_ms=int(attempt.deadline.remaining() * 1000),
        topic_data=[(topic, [(partition, batch)])],
    )
    [stored] = answer.responses[0].partition_responses
    # Any other failure may come after the message was stored, even a change of leader.
    raise_for(stored.error_code, RolledBack if stored.error_code == NotEnoughReplicasError.errno else NoAnswer)
    return Reply({"topic": topic, "partition": partition, "offset": stored.base_offset})


def _batch(key: bytes | None, value: bytes, headers: dict[str, str]) -> bytes:
    # A batch takes its first message whatever its size.
    batch = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=0)
    batch.append(int(time.time() * 1000), key, value, [(name, text.encode()) for name, text in headers.items()])
    batch.close()
    return bytes(batch.buffer())


def _partition_for(key: bytes | None, leaders: dict[int, Server | None]) -> int:
    """Choose a partition as Java's producer does, so that a key goes where other producers send it."""
    if key is None:
        return random.choice([number for number, leader in leaders.items() if leader] or [0])
    return (murmur2(key) & 0x7FFFFFFF) % len(leaders)
