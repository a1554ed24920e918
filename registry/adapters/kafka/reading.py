"""A read moves no offset and joins no group, so repeating it or losing its reply costs nothing.

Only `commit` moves a group on, past a message that the caller names.
"""

import heapq
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from kafka import errors
from kafka.protocol.consumer import OffsetCommitRequest, OffsetFetchRequest

from reach_base.reply_limits import limits
from registry.adapters import payloads, placeholders, queues
from registry.adapters.base import Attempt, Config, Reply
from registry.adapters.errors import BusinessRefusal, NotSent
from registry.adapters.kafka.cluster import Cluster
from registry.adapters.kafka.connection import Connection, raise_for
from registry.adapters.kafka.topics import Message, Topic

POSITION = ("partition", "offset")
_NO_ROOM = "more messages would not fit the reply"
_EPOCH = datetime.fromtimestamp(0, UTC)
_LAST_MILLISECOND = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // timedelta(milliseconds=1)
# What a group's own members say when they are running, and an outsider commits.
_GROUP_IN_USE = (errors.UnknownMemberIdError, errors.IllegalGenerationError, errors.RebalanceInProgressError)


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
    most, topic = int(endpoint.get("max_messages", queues.DEFAULT_MAX_MESSAGES)), Topic(cluster, endpoint["topic"])
    ranges = _ranges(topic, partition)
    if offset is None and "group" not in endpoint:
        newest, kept_all = _newest(_within(limit, _from_the_end(topic, ranges, most)), most, limit)
        taken, fitted = _first(iter(newest), most, limit, endpoint)
        return _reply(taken[::-1], endpoint, [] if kept_all and fitted else [_NO_ROOM])
    if offset is None:
        starts = _committed(cluster.coordinator(endpoint["group"]), endpoint, list(ranges))
    else:
        starts = dict.fromkeys(ranges, offset)
    spans = {number: range(max(held.start, starts[number]), held.stop) for number, held in ranges.items()}
    taken, fitted = _first(_within(limit, topic.messages(spans)), most, limit, endpoint)
    notes = [] if fitted else [_NO_ROOM]
    if any(0 <= starts[number] < held.start for number, held in ranges.items()):
        notes.append("Kafka has already deleted some earlier messages")
    reached = {message.partition: message.offset + 1 for message in taken}
    left = sum(len(range(reached.get(number, span.start), span.stop)) for number, span in spans.items())
    return _reply(taken, endpoint, notes, remaining=0 if fitted and len(taken) < most else left)


def commit(cluster: Cluster, attempt: Attempt) -> Reply:
    endpoint, (partition, offset) = attempt.endpoint, position_of(attempt.endpoint, attempt.params)
    assert partition is not None and offset is not None
    if offset >= _ranges(Topic(cluster, endpoint["topic"]), partition)[partition].stop:
        raise BusinessRefusal(f"Partition {partition} has no message at offset {offset} yet.")
    coordinator = cluster.coordinator(endpoint["group"])
    following = _committed(coordinator, endpoint, [partition])[partition]
    if following <= offset:
        following = offset + 1
        place = OffsetCommitRequest.OffsetCommitRequestTopic.OffsetCommitRequestPartition(
            partition_index=partition, committed_offset=following, committed_metadata=""
        )
        answer = coordinator.ask(OffsetCommitRequest, group_id=endpoint["group"], topics=[(endpoint["topic"], [place])])
        [stored] = answer.topics[0].partitions
        if (error := errors.for_code(stored.error_code)) in _GROUP_IN_USE:
            raise BusinessRefusal("Other consumers are running in this group.", status=error.message)
        raise_for(stored.error_code)
    return Reply({"partition": partition, "next_offset": following})


def _ranges(topic: Topic, only: int | None) -> dict[int, range]:
    if only is not None and only not in topic.partitions:
        raise BusinessRefusal(f"The topic has no partition {only}; it has {len(topic.partitions)}, counted from 0.")
    return topic.ranges(topic.partitions if only is None else [only])


def _committed(coordinator: Connection, endpoint: Config, partitions: list[int]) -> dict[int, int]:
    """Negative where the group has committed nothing."""
    answer = coordinator.ask(OffsetFetchRequest, group_id=endpoint["group"], topics=[(endpoint["topic"], partitions)])
    parts = [part for topic in answer.topics for part in topic.partitions]
    for each in (answer, *parts):
        raise_for(each.error_code, NotSent)
    return dict.fromkeys(partitions, -1) | {part.partition_index: part.committed_offset for part in parts}


def _from_the_end(topic: Topic, ranges: dict[int, range], most: int) -> Iterator[Message]:
    """At least the last `most` of each partition. Transactions and compaction leave offsets that hold no message."""
    missing, window = dict.fromkeys(ranges, most), most
    while ranges := {number: held for number, held in ranges.items() if held and missing[number] > 0}:
        for message in topic.messages({number: held[-window:] for number, held in ranges.items()}):
            missing[message.partition] -= 1
            yield message
        ranges = {number: held[:-window] for number, held in ranges.items()}
        window *= 2


def _within(limit: int, messages: Iterator[Message]) -> Iterator[Message]:
    """A message that no reply could hold is shown without its content, so that it holds up none behind it."""
    for each in messages:
        unshown = each.size > limit and f"The message is over the limit of {limit:,} bytes."
        yield Message(each.partition, each.offset, each.timestamp, unreadable=unshown) if unshown else each


def _first(messages: Iterator[Message], most: int, room: int, endpoint: Config) -> tuple[list[Message], bool]:
    """Also says whether they all fitted."""
    taken: list[Message] = []
    values = 0
    for message in messages:
        room -= message.size
        values += queues.values_in_body(message.value, endpoint)
        if room < 0 or (values > limits.max_values and taken):
            return taken, False
        taken.append(message)
        if len(taken) == most:
            break
    return taken, True


def _newest(messages: Iterator[Message], most: int, room: int) -> tuple[list[Message], bool]:
    """Newest first. It holds no more than `room` at a time, and also says whether that was enough."""
    kept: list[tuple[tuple[int, int, int], Message]] = []
    left_out = None
    for message in messages:
        age = (message.timestamp, message.offset, message.partition)
        if left_out and age < left_out:
            continue
        heapq.heappush(kept, (age, message))
        room -= message.size
        while len(kept) > most or room < 0:
            left_out, oldest = heapq.heappop(kept)
            room += oldest.size
    return [message for _, message in sorted(kept, reverse=True)], left_out is None or len(kept) == most


def _reply(messages: list[Message], endpoint: Config, notes: list[str], **more: int) -> Reply:
    if any(message.unreadable for message in messages):
        notes = [*notes, "the content of messages that are too large or cannot be decoded"]
    return Reply({"messages": [_shown(message, endpoint) for message in messages], **more}, "; ".join(notes) or None)


def _shown(message: Message, endpoint: Config) -> dict[str, Any]:
    dated = 0 <= message.timestamp <= _LAST_MILLISECOND
    headers: dict[str, list[Any]] = {}
    for name, data in message.headers:
        headers.setdefault(name, []).append(_text(data))
    return {
        "partition": message.partition,
        "offset": message.offset,
        "timestamp": (_EPOCH + timedelta(milliseconds=message.timestamp)).isoformat() if dated else None,
        "key": _text(message.key),
        "headers": {name: values[0] if len(values) == 1 else values for name, values in headers.items()},
        **({"body": None} if message.value is None else queues.shown_body(message.value, endpoint)),
        **({"unreadable": message.unreadable} if message.unreadable else {}),
    }


def _text(data: bytes | None) -> Any:
    return None if data is None else payloads.text_or_blob(data)
