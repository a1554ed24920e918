"""A read moves no offset and joins no group, so repeating it or losing its reply costs nothing.

Only `commit` moves a group on, past a message that the caller names.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from reach_base.deadline import Deadline
from reach_base.reply_limits import limits
from registry.adapters import payloads, placeholders, queues
from registry.adapters.base import Attempt, Config, Reply
from registry.adapters.errors import BusinessRefusal, NoAnswer, ServiceFault
from registry.adapters.kafka.clients import POLL_SECONDS, REFUSALS, Cluster, refusal

POSITION = ("partition", "offset")
_EPOCH = datetime.fromtimestamp(0, UTC)
_LAST_MILLISECOND = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // timedelta(milliseconds=1)
# What a group's own members say when they are running, and an outsider commits.
_GROUP_IN_USE = {KafkaError.UNKNOWN_MEMBER_ID, KafkaError.ILLEGAL_GENERATION, KafkaError.REBALANCE_IN_PROGRESS}


def position_of(endpoint: Config, params: Mapping[str, Any]) -> tuple[int | None, int | None]:
    """Raises `InvalidInput`."""
    placeholders.refuse_unused(params, POSITION)
    commits = endpoint["operation"] == "commit"
    needed = {"partition": commits or params.get("offset") is not None, "offset": commits}
    for name, bits in zip(POSITION, (31, 63), strict=True):
        if (value := params.get(name)) is None:
            if needed[name]:
                raise placeholders.unfit(name, "is required, as an offset counts within one partition")
        elif type(value) not in (int, Decimal) or not 0 <= value < 2**bits - 1 or value != int(value):
            raise placeholders.unfit(name, "must be a whole number from 0")
    partition, offset = (None if params.get(name) is None else int(params[name]) for name in POSITION)
    return partition, offset


def read(cluster: Cluster, attempt: Attempt, limit: int) -> Reply:
    endpoint, (partition, offset) = attempt.endpoint, position_of(attempt.endpoint, attempt.params)
    most, topic = int(endpoint.get("max_messages", queues.DEFAULT_MAX_MESSAGES)), endpoint["topic"]
    with _consumer(cluster, endpoint, limit) as consumer:
        ranges = _ranges(cluster, consumer, topic, partition)
        if offset is not None:
            starts = dict.fromkeys(ranges, offset)
        elif "group" in endpoint:
            starts = _committed(consumer, topic, list(ranges), attempt.deadline)
        else:
            starts = {number: high - most for number, (_, high) in ranges.items()}
        spans = {number: (max(low, starts[number]), high) for number, (low, high) in ranges.items()}
        newest = offset is None and "group" not in endpoint
        fetched = _fetched(consumer, topic, spans, attempt.deadline)
        taken, fitted = _take(fetched, None if newest else most, limit, endpoint)
    notes = [] if fitted else ["more messages would not fit the reply"]
    if newest:
        taken = sorted(taken, key=lambda message: (message.timestamp()[1], message.offset()))[-most:]
    elif any(0 <= starts[number] < low for number, (low, _) in ranges.items()):
        notes.append("Kafka has already deleted some earlier messages")
    result: dict[str, Any] = {"messages": [_shown(message, endpoint) for message in taken]}
    if not newest:
        reached = {message.partition(): message.offset() + 1 for message in taken}
        ended = fitted and len(taken) < most
        left = (max(0, high - reached.get(number, start)) for number, (start, high) in spans.items())
        result["remaining"] = 0 if ended else sum(left)
    return Reply(result, "; ".join(notes) or None)


def commit(cluster: Cluster, attempt: Attempt, limit: int) -> Reply:
    topic, (partition, offset) = attempt.endpoint["topic"], position_of(attempt.endpoint, attempt.params)
    assert partition is not None and offset is not None
    with _consumer(cluster, attempt.endpoint, limit) as consumer:
        if offset >= _ranges(cluster, consumer, topic, partition)[partition][1]:
            raise BusinessRefusal(f"Partition {partition} has no message at offset {offset} yet.")
        following = _committed(consumer, topic, [partition], attempt.deadline)[partition]
        if following <= offset:
            following = offset + 1
            [stored] = consumer.commit(offsets=[TopicPartition(topic, partition, following)], asynchronous=False)
            if stored.error:
                raise KafkaException(stored.error)
    return Reply({"partition": partition, "next_offset": following})


@contextmanager
def _consumer(cluster: Cluster, endpoint: Config, limit: int) -> Iterator[Any]:
    settings = {
        # The library demands one, even of a consumer that has no use for it.
        "group.id": endpoint.get("group", "agent-reach"),
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
        "isolation.level": "read_committed",
        "fetch.wait.max.ms": 10,
        "queued.max.messages.kbytes": max(1, limit // 1024),
        "fetch.max.bytes": max(limit, 1_000_000),
    }
    with cluster.client(Consumer, settings) as consumer:
        try:
            yield consumer
        except KafkaException as exception:
            error = exception.args[0]
            if error.code() in REFUSALS:
                raise refusal(error) from None
            if error.code() in _GROUP_IN_USE:
                raise BusinessRefusal("Other consumers are running in this group.", status=error.name()) from None
            if cluster.deadline.passed() or error.code() == KafkaError._TIMED_OUT:
                raise NoAnswer("Kafka did not answer in time.", code="timeout") from None
            raise ServiceFault(f"Kafka failed: {error.str()}.", status=error.name()) from None


def _ranges(cluster: Cluster, consumer: Any, topic: str, only: int | None) -> dict[int, tuple[int, int]]:
    """Each partition's first offset, and the one after its last."""
    partitions = cluster.partitions(consumer, topic)
    if only is not None and only not in partitions:
        raise BusinessRefusal(f"The topic has no partition {only}; it has {len(partitions)}, counted from 0.")
    asked = partitions if only is None else [only]
    lows, highs = (
        _offsets(
            consumer.offsets_for_times([TopicPartition(topic, each, end) for each in asked], _left(cluster.deadline))
        )
        for end in (OFFSET_BEGINNING, OFFSET_END)
    )
    return {number: (lows[number], highs[number]) for number in asked}


def _committed(consumer: Any, topic: str, partitions: list[int], deadline: Deadline) -> dict[int, int]:
    """Negative where the group has committed nothing."""
    return _offsets(consumer.committed([TopicPartition(topic, each) for each in partitions], _left(deadline)))


def _offsets(answers: list[Any]) -> dict[int, int]:
    if error := next((answer.error for answer in answers if answer.error), None):
        raise KafkaException(error)
    return {answer.partition: answer.offset for answer in answers}


def _left(deadline: Deadline) -> float:
    return max(0.001, deadline.remaining())


def _fetched(consumer: Any, topic: str, spans: dict[int, tuple[int, int]], deadline: Deadline) -> Iterator[Any]:
    """What the partitions held when the read began. It waits for nothing new."""
    ends = {number: high for number, (start, high) in spans.items() if start < high}
    consumer.assign([TopicPartition(topic, number, spans[number][0]) for number in ends])
    while ends:
        if deadline.passed():
            raise NoAnswer("Kafka did not deliver the messages in time.", code="timeout")
        if (message := consumer.poll(min(POLL_SECONDS, deadline.remaining()))) is None:
            continue
        number, error = message.partition(), message.error()
        if error and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            continue  # Fetching needs no group.
        if error and error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        if not error and message.offset() < ends.get(number, 0):
            yield message
        if error or message.offset() + 1 >= ends.get(number, 0):
            ends.pop(number, None)


def _take(messages: Iterator[Any], most: int | None, limit: int, endpoint: Config) -> tuple[list[Any], bool]:
    """Also says whether they all fitted."""
    taken: list[Any] = []
    room, values = limit, 0
    for message in messages:
        headers = (value for _, value in message.headers() or ())
        room -= sum(len(part or b"") for part in (message.key(), message.value(), *headers))
        if room < 0 and not taken:
            raise payloads.too_large(f"Offset {message.offset()} of partition {message.partition()}", limit)
        values += queues.values_in_body(message.value(), endpoint)
        if room < 0 or (values > limits.max_values and taken):
            return taken, False
        taken.append(message)
        if len(taken) == most:
            break
    return taken, True


def _shown(message: Any, endpoint: Config) -> dict[str, Any]:
    milliseconds, value = message.timestamp()[1], message.value()
    dated = 0 <= milliseconds <= _LAST_MILLISECOND
    headers: dict[str, list[Any]] = {}
    for name, data in message.headers() or ():
        headers.setdefault(name, []).append(_text(data))
    return {
        "partition": message.partition(),
        "offset": message.offset(),
        "timestamp": (_EPOCH + timedelta(milliseconds=milliseconds)).isoformat() if dated else None,
        "key": _text(message.key()),
        "headers": {name: values[0] if len(values) == 1 else values for name, values in headers.items()},
        **({"body": None} if value is None else queues.shown_body(value, endpoint)),
    }


def _text(data: bytes | None) -> Any:
    return None if data is None else payloads.text_or_blob(data)
