"""Reads a topic's committed messages, and commits a group's offset.

A read moves no offset and joins no group, so it is safe to repeat. Only `commit` moves a group on.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from kafka import errors
from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest
from kafka.record import MemoryRecords

from reach_base.reply_limits import limits
from registry.adapters import payloads, placeholders, queues
from registry.adapters.base import Attempt, Config, Params, Reply
from registry.adapters.errors import BusinessRefusal, NotSent
from registry.adapters.kafka.cluster import Cluster, Connection, raise_for

_READ_COMMITTED = 1
_EARLIEST, _LATEST = -2, -1
# Kafka's usual amounts for one fetch. A larger batch comes all the same.
_PARTITION_BYTES, _FETCH_BYTES = 2**20, 8 * 2**20

POSITION = ("partition", "offset")
_REPLY_FULL = "more messages would not fit the reply"
_EPOCH = datetime.fromtimestamp(0, UTC)
_LAST_MILLISECOND = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // timedelta(milliseconds=1)
# What a group's own members say when they are running, and an outsider commits.
_GROUP_IN_USE = (errors.UnknownMemberIdError, errors.IllegalGenerationError, errors.RebalanceInProgressError)


@dataclass(frozen=True)
class Message:
    partition: int
    offset: int
    # Milliseconds since 1970, or -1.
    timestamp: int = -1
    key: bytes | None = None
    value: bytes | None = None
    headers: list[tuple[str, bytes | None]] = field(default_factory=list)
    # Why its content is missing.
    unreadable: str = ""

    @property
    def size(self) -> int:
        return sum(len(part or b"") for part in (self.key, self.value, *(value for _, value in self.headers)))


class Topic:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster, self.name = cluster, name
        self._leaders = cluster.leaders(name)
        self.partitions = list(self._leaders)

    def ranges(self, partitions: list[int]) -> dict[int, range]:
        """The offsets that each partition holds."""
        firsts, ends = self._offsets(partitions, _EARLIEST), self._offsets(partitions, _LATEST)
        return {number: range(firsts[number], ends[number]) for number in partitions}

    def messages(self, spans: dict[int, range]) -> Iterator[Message]:
        """Yield the messages with these offsets, in order within each partition, without waiting for new ones."""
        while spans := {number: span for number, span in spans.items() if span}:
            for leader, numbers in self._by_leader(spans):
                yield from self._fetch(leader, numbers, spans)

    def _fetch(self, leader: Connection, numbers: list[int], spans: dict[int, range]) -> Iterator[Message]:
        """Yield the messages of one fetch, and remove the offsets that it covered from `spans`."""
        part_of = partial(FetchRequest.FetchTopic.FetchPartition, partition_max_bytes=_PARTITION_BYTES)
        wanted = [part_of(partition=number, fetch_offset=spans[number].start) for number in numbers]
        answer = leader.request(
            FetchRequest,
            max_wait_ms=0,
            min_bytes=0,
            max_bytes=_FETCH_BYTES,
            isolation_level=_READ_COMMITTED,
            topics=[(self.name, wanted)],
        )
        raise_for(answer.error_code)
        parts = [part for topic in answer.responses for part in topic.partitions]
        for part in parts:
            raise_for(part.error_code)
            number = part.partition_index
            for offset, message in committed_messages(number, part.records or b"", part.aborted_transactions or ()):
                if message and offset in spans[number]:
                    yield message
                spans[number] = range(max(spans[number].start, offset + 1), spans[number].stop)
        # A partition gives nothing while others fill the answer. If none gave any, compaction has removed the rest.
        if not (answer.throttle_time_ms or any(part.records for part in parts)):
            spans.update({part.partition_index: range(0) for part in parts})

    def _offsets(self, partitions: list[int], which: int) -> dict[int, int]:
        offsets = {}
        part_of = ListOffsetsRequest.ListOffsetsTopic.ListOffsetsPartition
        for leader, numbers in self._by_leader(partitions):
            wanted = [part_of(partition_index=number, timestamp=which) for number in numbers]
            answer = leader.request(ListOffsetsRequest, isolation_level=_READ_COMMITTED, topics=[(self.name, wanted)])
            for part in answer.topics[0].partitions:
                raise_for(part.error_code, NotSent)
                offsets[part.partition_index] = part.offset
        return offsets

    def _by_leader(self, partitions: Iterable[int]) -> list[tuple[Connection, list[int]]]:
        led = defaultdict(list)
        for number in partitions:
            led[self._cluster.connection(self._leaders[number])].append(number)
        return list(led.items())


def committed_messages(partition: int, records: bytes, aborted: Iterable[Any]) -> Iterator[tuple[int, Message | None]]:
    """Each offset that was passed, with its message unless it is a transaction's marker or was aborted.

    The broker sends aborted messages too, and says at which offset each aborted transaction began.
    """
    beginnings = sorted(((each.first_offset, each.producer_id) for each in aborted), reverse=True)
    aborting = set()
    for batch in MemoryRecords(records):
        if batch.magic < 2:
            # The formats from before Kafka 0.11, which has no transactions.
            yield from _decoded(partition, batch, batch.base_offset)
            continue
        while beginnings and beginnings[-1][0] <= batch.last_offset:
            aborting.add(beginnings.pop()[1])
        if batch.is_control_batch:
            if any(marker.abort for marker in batch):
                aborting.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            yield from _decoded(partition, batch, batch.last_offset)
        # Compaction may have removed a batch's last messages.
        yield batch.last_offset, None


def _decoded(partition: int, batch: Any, last_offset: int) -> Iterator[tuple[int, Message]]:
    """Yield a batch's messages. One that cannot be decoded is reported, so that it blocks none behind it."""
    following = batch.base_offset
    try:
        for record in batch:
            timestamp = -1 if record.timestamp is None else record.timestamp
            yield record.offset, Message(partition, record.offset, timestamp, record.key, record.value, record.headers)
            following = record.offset + 1
    except Exception:
        # Each compression library has errors of its own.
        cause = f"The messages at offsets {min(following, last_offset)} to {last_offset} cannot be decoded."
        yield last_offset, Message(partition, last_offset, unreadable=cause)


def position_of(endpoint: Config, params: Params) -> tuple[int | None, int | None]:
    """Return the call's partition and offset. Raises `InvalidInput`."""
    placeholders.refuse_unused(params, POSITION)
    commits = endpoint["operation"] == "commit"
    needed = {"partition": commits or params.get("offset") is not None, "offset": commits}
    for name, bits in zip(POSITION, (31, 63), strict=True):
        if (value := params.get(name)) is None:
            if needed[name]:
                raise placeholders.invalid_field(name, "is required, as an offset counts within one partition")
        elif type(value) not in (int, Decimal) or not 0 <= value < 2**bits - 1 or value != int(value):
            raise placeholders.invalid_field(name, "must be a whole number from 0")
    partition, offset = (None if params.get(name) is None else int(params[name]) for name in POSITION)
    return partition, offset


def read(cluster: Cluster, attempt: Attempt, limit: int) -> Reply:
    endpoint, (partition, offset) = attempt.endpoint, position_of(attempt.endpoint, attempt.params)
    most, topic = int(endpoint.get("max_messages", queues.DEFAULT_MAX_MESSAGES)), Topic(cluster, endpoint["topic"])
    ranges = _ranges(topic, partition)
    if offset is None and "group" not in endpoint:
        newest, kept_all = _newest(_without_oversized(limit, _from_the_end(topic, ranges, most)), most, limit)
        taken, fitted = _first(iter(newest), most, limit, endpoint)
        return _reply(taken[::-1], endpoint, [] if kept_all and fitted else [_REPLY_FULL])
    if offset is None:
        starts = _committed(cluster.coordinator(endpoint["group"]), endpoint, list(ranges))
    else:
        starts = dict.fromkeys(ranges, offset)
    spans = {number: range(max(held.start, starts[number]), held.stop) for number, held in ranges.items()}
    taken, fitted = _first(_without_oversized(limit, topic.messages(spans)), most, limit, endpoint)
    notes = [] if fitted else [_REPLY_FULL]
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
        topics = [(endpoint["topic"], [place])]
        answer = coordinator.request(OffsetCommitRequest, group_id=endpoint["group"], topics=topics)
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
    """Return the group's offset for each partition, which is negative if it has committed none."""
    topics = [(endpoint["topic"], partitions)]
    answer = coordinator.request(OffsetFetchRequest, group_id=endpoint["group"], topics=topics)
    parts = [part for topic in answer.topics for part in topic.partitions]
    for each in (answer, *parts):
        raise_for(each.error_code, NotSent)
    return dict.fromkeys(partitions, -1) | {part.partition_index: part.committed_offset for part in parts}


def _from_the_end(topic: Topic, ranges: dict[int, range], most: int) -> Iterator[Message]:
    """Yield at least the last `most` messages of each partition, allowing for offsets that hold no message."""
    missing, window = dict.fromkeys(ranges, most), most
    while ranges := {number: held for number, held in ranges.items() if held and missing[number] > 0}:
        for message in topic.messages({number: held[-window:] for number, held in ranges.items()}):
            missing[message.partition] -= 1
            yield message
        ranges = {number: held[:-window] for number, held in ranges.items()}
        window *= 2


def _without_oversized(limit: int, messages: Iterator[Message]) -> Iterator[Message]:
    """Strip the content of any message that no reply could hold, so that it blocks none behind it."""
    for each in messages:
        unshown = each.size > limit and f"The message is over the limit of {limit:,} bytes."
        yield Message(each.partition, each.offset, each.timestamp, unreadable=unshown) if unshown else each


def _first(messages: Iterator[Message], most: int, bytes_left: int, endpoint: Config) -> tuple[list[Message], bool]:
    """Take the first messages that fit the reply, and say whether all that were wanted did."""
    taken: list[Message] = []
    values = 0
    for message in messages:
        bytes_left -= message.size
        values += queues.values_in_body(message.value, endpoint)
        if bytes_left < 0 or (values > limits.max_values and taken):
            return taken, False
        taken.append(message)
        if len(taken) == most:
            break
    return taken, True


def _newest(messages: Iterator[Message], most: int, bytes_left: int) -> tuple[list[Message], bool]:
    """Keep the newest messages that fit in `bytes_left`, newest first, and say whether all that were wanted did."""
    kept: list[tuple[tuple[int, int, int], Message]] = []
    left_out = None
    for message in messages:
        age = (message.timestamp, message.offset, message.partition)
        if left_out and age < left_out:
            continue
        heapq.heappush(kept, (age, message))
        bytes_left -= message.size
        while len(kept) > most or bytes_left < 0:
            left_out, oldest = heapq.heappop(kept)
            bytes_left += oldest.size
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
