"""The two ways in which data leaves the history, both of which leave the chain verifiable.

Erasure takes what entries say about a person out of them, and signs what is left. Pruning removes the oldest entries,
and moves the signed start of the chain past them.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile

from django.db import connection, transaction
from django.db.models import QuerySet

from audit.history import chain, entries, followers, sealing
from audit.history.faults import Place, faults_of
from audit.models import Entry
from reach_base.times import timestamp
from reach_base.wiring import not_wired

ERASED = "[erased]"
# On SQLite, calls wait for the write lock while a batch is rewritten or deleted.
BATCH = 100

# Erases what was derived from the entries with these ids, in the same transaction. Set in `reach_site.wiring`.
after_erasing: Callable[[list[int]], None] = not_wired

# Deletes what belongs to the entries up to this position, while they can still be read. Set in `reach_site.wiring`.
before_pruning: Callable[[int], None] = not_wired


def erase_entries(candidates: QuerySet[Entry], rewrite: Callable[[Entry], bool]) -> int:
    """Erase personal data, and count the changed entries. `rewrite` changes one in place, and says whether it did."""
    count = 0
    for ids in chain.id_batches(candidates, BATCH):
        # Most candidates may need nothing, and finding that out takes no lock.
        rows = chain.read(Entry.objects.filter(pk__in=ids))
        if named := [row.id for row in rows if row.entry is None or rewrite(row.entry)]:
            count += _erase(named, rewrite)
    return count


def _erase(ids: list[int], rewrite: Callable[[Entry], bool]) -> int:
    with transaction.atomic():
        # This also keeps out the followers, which could otherwise copy these entries afterwards.
        chain.locked_head()
        erased = []
        for row in chain.read(Entry.objects.filter(pk__in=ids)):
            # An entry that had been tampered with loses its data too, but must not come out looking authentic.
            authentic, entry = row.is_authentic, row.entry or Entry(pk=row.id)
            if row.entry is None or rewrite(entry):
                entry.salt = ""
                personal = {name: getattr(entry, name) for name in entries.PERSONAL_FIELDS}
                erasure_mac = entries.erasure_mac(entry, row.keys.current) if authentic else ""
                Entry.objects.filter(pk=row.id).update(**personal, salt="", erasure_mac=erasure_mac)
                erased.append(row.id)
        after_erasing(erased)
    return len(erased)


@dataclass
class Pruned:
    count: int = 0
    # Why entries that are old enough were left, if any were.
    obstacle: str = ""


def prune_entries(
    actor: str, before: datetime, open_tasks: Callable[[list[str]], Collection[str]], past_damage: bool = False
) -> Pruned:
    """Delete the entries from before a time, oldest first.

    `open_tasks` picks the calls that still need their entries. Only the start of the chain can go, so pruning stops at
    the first of those.
    """
    sealing.seal()
    pruned = Pruned()
    while True:
        with transaction.atomic():
            head = chain.locked_head()
            if not chain.is_trusted(head):
                return Pruned(pruned.count, "The record of where the history begins was altered.")
            waiting = Entry.objects.filter(position__range=(head.pruned_position + 1, head.position))
            batch = chain.read(waiting.order_by("position")[:BATCH])
            old = list(takewhile(lambda row: not (row.entry and row.is_authentic and row.entry.at >= before), batch))
            faults = list(faults_of(old, Place(head.pruned_position, head.pruned_link), head))
            stops = _stops(old, open_tasks)
            # Pruning an entry that does not verify would destroy the evidence, and anyone can make one look old.
            if faults and not past_damage:
                stops.append((faults[0].position, f"{faults[0]} `reach audit prune --past-damage` prunes it too."))
                sealing.alert(str(faults[0]))
            stop, pruned.obstacle = min(stops, default=(head.position + 1, ""))
            going = [row for row in old if isinstance(row.position, int) and row.position < stop]
            if not going:
                return pruned
            head.pruned_position, head.pruned_link = going[-1].position or 0, going[-1].link
            damage = [str(fault) for fault in faults if fault.position <= head.pruned_position]
            if damage or not pruned.count:
                detail = {"older_than": timestamp(before)} | ({"damage": damage} if damage else {})
                entries.record(Entry.Kind.PRUNING, actor=actor, detail=detail)
            _delete_through(head.pruned_position)
            chain.save_head(head)
        pruned.count += len(going)
        if len(going) < BATCH:
            return pruned


def _stops(old: list[chain.Stored], open_tasks: Callable[[list[str]], Collection[str]]) -> list[tuple[int, str]]:
    """The positions that must not be pruned, each with the reason."""
    readable = [(row.position, row.entry) for row in old if row.entry and isinstance(row.position, int)]
    needed = open_tasks([entry.task_id for _, entry in readable if entry.task_id])
    stops = [
        (position, f"Task {entry.task_id} is unfinished, or unknown and not resolved.")
        for position, entry in readable
        if entry.task_id in needed
    ]
    followed = followers.slowest_position()
    if followed is not None:
        behind = any(position > followed for position, _ in readable)
        stops.append((followed + 1, "The search index or the statistics have not read that far." if behind else ""))
    return stops


def _delete_through(position: int) -> None:
    before_pruning(position)
    # The ORM would load the rows if anything refers to them, and a damaged one cannot be loaded.
    with connection.cursor() as cursor:
        cursor.execute('DELETE FROM audit_entry WHERE "position" <= %s', [position])
