"""Publishes one message, once, and waits until all replicas in sync have it."""

import random
import time
from typing import Any

from kafka.errors import NotEnoughReplicasError
from kafka.partitioner import murmur2
from kafka.protocol.producer import ProduceRequest
from kafka.record import MemoryRecordsBuilder

from registry.adapters import placeholders, queues, servers
from registry.adapters.base import Attempt, Config, Params, Reply
from registry.adapters.errors import NoAnswer, RolledBack
from registry.adapters.kafka.cluster import Cluster, raise_for

_ALL_REPLICAS = -1


def message_of(endpoint: Config, params: Params) -> dict[str, Any]:
    """Build a message's key, headers and value from the parameters. Raises `InvalidInput`."""
    return {
        "key": placeholders.fill(endpoint["key"], params).encode() if "key" in endpoint else None,
        "headers": queues.headers_of(endpoint, params),
        "value": queues.body_of(endpoint, params, "key"),
    }


def publish(cluster: Cluster, attempt: Attempt) -> Reply:
    topic, message = attempt.endpoint["topic"], message_of(attempt.endpoint, attempt.params)
    repeatable = {"idempotency-key": attempt.idempotency_key} if attempt.idempotency_key else {}
    headers = {**attempt.trace_headers, **repeatable, **message["headers"]}
    encoded = [(name, text.encode()) for name, text in headers.items()]
    # A batch takes its first message whatever its size.
    batch = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=0)
    batch.append(int(time.time() * 1000), message["key"], message["value"], encoded)
    batch.close()
    leaders = cluster.leaders(topic)
    partition = _partition_for(message["key"], leaders)
    answer = cluster.connection(leaders.get(partition)).request(
        ProduceRequest,
        acks=_ALL_REPLICAS,
        timeout_ms=int(attempt.deadline.remaining() * 1000),
        topic_data=[(topic, [(partition, bytes(batch.buffer()))])],
    )
    [stored] = answer.responses[0].partition_responses
    # Any other failure may come after the message was stored, even a change of leader.
    raise_for(stored.error_code, RolledBack if stored.error_code == NotEnoughReplicasError.errno else NoAnswer)
    return Reply({"topic": topic, "partition": partition, "offset": stored.base_offset})


def _partition_for(key: bytes | None, leaders: dict[int, servers.Server | None]) -> int:
    """Choose a partition as Java's producer does, so that a key goes where other producers send it."""
    if key is None:
        return random.choice([number for number, leader in leaders.items() if leader] or [0])
    return (murmur2(key) & 0x7FFFFFFF) % len(leaders)
