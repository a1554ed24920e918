"""Reads a topic's offsets and messages from its partitions' leaders. Only committed transactions are seen."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest
from kafka.record import MemoryRecords

from registry.adapters.errors import NotSent
from registry.adapters.kafka.cluster import Cluster
from registry.adapters.kafka.connection import Connection, raise_for

_READ_COMMITTED = 1
_EARLIEST, _LATEST = -2, -1
# Kafka's usual amounts for one fetch. A larger batch comes all the same.
_PARTITION_BYTES, _FETCH_BYTES = 2**20, 8 * 2**20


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
        """Those with these offsets, in order within each partition. It waits for nothing new."""
        while spans := {number: span for number, span in spans.items() if span}:
            for leader, numbers in self._by_leader(spans):
                yield from self._fetch(leader, numbers, spans)

    def _fetch(self, leader: Connection, numbers: list[int], spans: dict[int, range]) -> Iterator[Message]:
        """One request's messages. It takes the offsets that they cover out of `spans`."""
        wanted = [
            FetchRequest.FetchTopic.FetchPartition(
                partition=number, fetch_offset=spans[number].start, partition_max_bytes=_PARTITION_BYTES
            )
            for number in numbers
        ]
        answer = leader.ask(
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
        for leader, numbers in self._by_leader(partitions):
            wanted = [
                ListOffsetsRequest.ListOffsetsTopic.ListOffsetsPartition(partition_index=number, timestamp=which)
                for number in numbers
            ]
            answer = leader.ask(ListOffsetsRequest, isolation_level=_READ_COMMITTED, topics=[(self.name, wanted)])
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
    """A batch that cannot be decoded must not put those behind it out of reach."""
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
