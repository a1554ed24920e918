"""The keyed hash chain: its links, its signed head, and reading entries that someone may have tampered with."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from django.db import DataError, OperationalError, transaction
from django.db.models import Max, QuerySet

from audit.history.entries import Anchors, is_authentic, last_seen, same_mac
from audit.models import ChainHead, Entry
from reach_base import exact_json
from reach_base.problems import InvalidInput
from reach_base.store.keyring import DataKey, SigningKeys, keyring

# Starts the link of an entry that was already false when the sealer came to it. It has a place, so that it cannot
# vanish, but no link that would ever verify.
REFUSED = "!"
# Stands for the previous link when the head could not be trusted, which leaves the break in the chain for good.
LOST_HEAD = "lost head"
# No real chain gets this far, and one that went on from a planted position would overflow.
_MAX_POSITION = 2**62

# What Django and the JSON codec raise for a column that holds something no entry was written with.
GARBLED = (
    InvalidInput,
    ValueError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    DataError,
    OperationalError,
)


@dataclass(frozen=True)
class Stored:
    """A row of the history. `entry` is None if its columns cannot even be read."""

    id: int
    position: int | None
    link: str
    entry: Entry | None
    # As they were when the row was read.
    keys: SigningKeys

    @cached_property
    def is_authentic(self) -> bool:
        try:
            return self.entry is not None and is_authentic(self.entry, self.keys)
        except GARBLED:
            return False

    def link_after(self, previous: str, position: int, mac: str) -> str:
        """Its link at that position. It covers the id too, since lists are sorted by that."""
        return self.keys.at(position).sign("chain link", f"{previous} {position} {self.id} {mac}".encode())


def last_position() -> int:
    """By the entries themselves, for when the head cannot be believed."""
    return Entry.objects.filter(position__range=(1, _MAX_POSITION)).aggregate(last=Max("position"))["last"] or 0


def locked_head() -> ChainHead:
    """Whoever holds this row is the only one sealing, pruning, erasing or changing the signing key."""
    return _with_key(lambda: ChainHead.objects.select_for_update().get_or_create(pk=1)[0])


def current_head() -> ChainHead:
    return _with_key(lambda: ChainHead.objects.filter(pk=1).first() or ChainHead(pk=1))


def is_trusted(head: ChainHead) -> bool:
    return same_mac(_head_mac(head), head.mac)


def open_history() -> None:
    """Load the keys. A new store gets them and the chain's head together, so a missing head never passes for a new one.

    The caller holds the set-up lock.
    """
    if not DataKey.objects.exists() and not Entry.objects.exists():
        with transaction.atomic():
            keyring.create()
            begin()
    keyring.load()
    note_end()


def begin() -> None:
    save_head(ChainHead(pk=1, chain_id=secrets.token_hex(4)))


def note_end() -> None:
    """The entries that this process writes from now on are anchored to where the chain ends."""
    if is_trusted(head := current_head()):
        last_seen.note(head)


def anchors_of(batch: Sequence[Stored], head: ChainHead) -> Anchors:
    authentic = (row.entry for row in batch if row.entry and row.is_authentic)
    return Anchors(authentic, head.chain_id if is_trusted(head) else "")


def save_head(head: ChainHead) -> None:
    head.signing_key = keyring.signing_keys.current
    head.mac = _head_mac(head)
    head.save()


def read(entries: QuerySet[Entry]) -> list[Stored]:
    found, keys = keyring.read_with_keys(lambda: _rows(entries.all()))
    return [Stored(pk, position, str(link), entry, keys) for pk, position, link, entry in found]


def first_positions(batch: Sequence[Stored]) -> dict[str, int]:
    """Where each entry first stands in the chain, by uid."""
    uids = [row.entry.uid for row in batch if row.entry]
    sealed = Entry.objects.filter(uid__in=uids).values_list("uid", "position")
    places = sorted(((position, uid) for uid, position in sealed if isinstance(position, int)), reverse=True)
    return {uid: position for position, uid in places}


def _with_key(read_head: Callable[[], ChainHead]) -> ChainHead:
    head, keys = keyring.read_with_keys(read_head)
    head.signing_key = keys.current
    return head


def _rows(entries: QuerySet[Entry]) -> list[tuple[int, int | None, str, Entry | None]]:
    """One garbled row must not hide the rows around it."""
    try:
        return [(entry.pk, entry.position, entry.link, entry) for entry in entries]
    except GARBLED:
        places = entries.values_list("pk", "position", "link")
        return [(pk, position, link, _readable(pk)) for pk, position, link in places]


def _readable(pk: int) -> Entry | None:
    try:
        return Entry.objects.filter(pk=pk).first()
    except OperationalError as error:
        # SQLite reports a column that is not UTF-8 as it does a failing disk, which is no fault of the entry.
        if "decode" not in str(error):
            raise
        return None
    except GARBLED:
        return None


def _ends(head: ChainHead) -> list[object]:
    return [head.chain_id, head.position, head.link, head.pruned_position, head.pruned_link]


def _head_mac(head: ChainHead) -> str:
    return head.signing_key.sign("chain head", exact_json.dumps([str(part) for part in _ends(head)]))
