"""Walks along the chain, a batch at a time, and says what is wrong with it.

Sealing and pruning go on meanwhile. The head is always read after the rows, so it explains whatever they did.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from audit.history import chain
from audit.history.entries import same_mac
from audit.models import ChainHead, Entry

BATCH = 500


@dataclass(frozen=True)
class Fault:
    position: int
    text: str
    # None if the fault is that an entry is missing, or is not about one entry.
    entry_id: int | None = None

    def __str__(self) -> str:
        return self.text


@dataclass
class Place:
    """How far a walk has come. The link is None where the entry at that position is missing."""

    position: int
    link: str | None


def faults_at_ends(head: ChainHead) -> Iterator[Fault]:
    """Check the head, and that no entry stands before the chain's start or after its end."""
    if not chain.is_trusted(head):
        yield Fault(chain.last_position() + 1, "The record of where the history begins and ends was altered.")
        return
    for row in chain.read(Entry.objects.filter(position__lte=head.pruned_position).order_by("position")[:1]):
        yield _fault(row, "stands before the start of the history")
    last = chain.read(Entry.objects.filter(position__gt=head.position).order_by("-position")[:1])
    if last and not (isinstance(last[0].position, int) and last[0].position <= chain.current_head().position):
        yield _fault(last[0], "stands after the recorded end of the history")


def walk(after: int, end: int) -> Iterator[tuple[int, list[Fault]]]:
    """Check the entries after one position, up to and including another. Yields each batch's end and its faults."""
    place = Place(after, Entry.objects.filter(position=after).values_list("link", flat=True).first())
    while place.position < end:
        start = place.position
        batch = chain.read(Entry.objects.filter(position__gt=start, position__lte=end).order_by("position")[:BATCH])
        head = chain.current_head()
        if chain.is_trusted(head) and head.pruned_position >= start:
            place = Place(head.pruned_position, head.pruned_link)
        found = list(faults_of(batch, place, head))
        if place.position == start:
            found.append(_missing(start + 1, end))
            place.position = end
        yield place.position, found


def nearest_entry_id(position: int) -> int | None:
    """The entry at a position, or the next one, or else the last. A fault about a missing entry leads there."""
    if position < 1:
        return None
    ids = Entry.objects.order_by("position").values_list("pk", flat=True)
    return ids.filter(position__gte=position).first() or ids.filter(position__lt=position).last()


def faults_of(batch: list[chain.Stored], place: Place, head: ChainHead) -> Iterator[Fault]:
    """Check the rows that follow `place`, and move it to the end of the batch."""
    first_positions, anchors = chain.first_positions(batch), chain.Anchors(batch, head)
    for row in batch:
        if not isinstance(row.position, int):
            yield _fault(row, "has a position that the sealer never gives")
        elif row.position > place.position:
            if row.position > place.position + 1:
                yield _missing(place.position + 1, row.position - 1)
                place.link = None
            if problem := _problem(row, row.position, place.link, first_positions, anchors):
                yield _fault(row, problem)
            place.position, place.link = row.position, row.link


def _problem(
    row: chain.Stored, position: int, previous: str | None, first_positions: dict[str, int], anchors: chain.Anchors
) -> str | None:
    """What is wrong with a row at its position, if anything. `previous` is the link before it."""
    if row.entry is None or not row.is_authentic:
        return "was altered or forged"
    if (original := first_positions.get(row.entry.uid, position)) < position:
        return f"is a copy of entry {original}"
    if row.link.startswith(chain.REFUSED):
        return "had been altered, forged or copied when it was sealed"
    if not anchors.hold(row.entry, position):
        return "was written after entries that have since been removed or sealed again"
    if previous is not None and same_mac(row.link_after(previous, position, row.entry.mac), row.link):
        return None
    if same_mac(row.link_after(chain.LOST_HEAD, position, row.entry.mac), row.link):
        return "follows a break: the recorded end of the history was altered, and entries before it may be gone"
    return None if previous is None else "is not where it was sealed: entries were reordered or replaced"


def _fault(row: chain.Stored, problem: str) -> Fault:
    position = row.position if isinstance(row.position, int) else 0
    return Fault(position, f"Entry {row.position!r:.40} (id {row.id}) {problem}.", row.id)


def _missing(first: int, last: int) -> Fault:
    return Fault(first, f"Entry {first} is missing." if first == last else f"Entries {first} to {last} are missing.")
