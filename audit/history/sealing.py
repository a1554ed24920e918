"""Gives each committed entry its place in the chain.

Entries are taken as they become visible, not by a cursor over ids: on PostgreSQL a lower id can commit later.
"""

import threading
import time

from django.db import connection, transaction

from audit.alerts import new_alert, raise_alerts
from audit.history import chain
from audit.models import Alert, ChainHead, Entry
from reach_base.store import statements

# Between the starts of two batches. A call then meets at most one, and 1,600 entries a second can still be done.
SPACING_SECONDS = 0.03
# Fewer than this are not worth a transaction, and more are taken only as needed to be done in this many batches.
SMALLEST_BATCH = 20
BATCHES = 4

_next_turn = 0.0
_lock = threading.Lock()

SEAL_SECONDS = 1
BATCH = 100

_WAITING = 'SELECT count(*) FROM (SELECT 1 FROM audit_entry WHERE "position" IS NULL LIMIT %s) AS waiting'


# Spreads a server's work on the history over time.
# On SQLite, calls wait for the write lock while a batch is sealed or followed. Done all at once, a second's entries
# would hold up one call for as long as five others take.
def batch_size(waiting: int, largest: int) -> int:
    return min(largest, max(SMALLEST_BATCH, -(-waiting // BATCHES)))


def wait_for_turn() -> None:
    global _next_turn
    with _lock:
        now = time.monotonic()
        turn = max(now, _next_turn)
        _next_turn = turn + SPACING_SECONDS
    time.sleep(turn - now)


def seal(*, paced: bool = False) -> None:
    """Seal whatever is waiting now. What comes meanwhile is left, or under load this might never return."""
    newest = Entry.objects.filter(position=None).order_by("-pk").values_list("pk", flat=True).first()
    if newest is not None:
        size = batch_size(statements.first_value(_WAITING, [BATCH * BATCHES]), BATCH) if paced else BATCH
        while True:
            if paced:
                wait_for_turn()
            if _seal_batch(newest, size) < size:
                break
    transaction.on_commit(chain.note_end)


def keep_up() -> None:
    seal(paced=True)


def _seal_batch(newest: int, size: int) -> int:
    with transaction.atomic():
        head = chain.locked_head()
        batch = chain.read(Entry.objects.filter(position=None, pk__lte=newest).order_by("pk")[:size])
        if not batch:
            return 0
        _check_head(head)
        seen = set(chain.first_positions(batch))
        anchors = chain.anchors_of(batch, head)
        places, refused, adrift = [], False, False
        for row in batch:
            head.position += 1
            if row.entry and row.is_authentic and row.entry.uid not in seen:
                if not anchors.hold(row.entry, head.position):
                    head.link, adrift = chain.LOST_HEAD, True
                head.link = row.link_after(head.link, head.position, row.entry.mac)
                seen.add(row.entry.uid)
            else:
                head.link, refused = chain.REFUSED + row.link_after(head.link, head.position, ""), True
            anchors.links[head.position] = head.link
            places.append((head.position, head.link, row.id))
        with connection.cursor() as cursor:
            cursor.executemany('UPDATE audit_entry SET "position" = %s, link = %s WHERE id = %s', places)
        chain.save_head(head)
        if refused:
            alert("An entry was altered, forged or copied before it was sealed.")
        if adrift:
            alert("The history was put back to an earlier state, or sealed a second time.")
    return len(batch)


def _check_head(head: ChainHead) -> None:
    """Signing a head that someone has moved would cover their tracks, so the chain goes on with a visible break."""
    last = chain.last_position()
    if not chain.is_trusted(head):
        head.chain_id, head.pruned_position, head.pruned_link = "", 0, ""
    elif last <= head.position:
        return
    head.position, head.link = last, chain.LOST_HEAD
    alert("The record of where the history ends was altered or removed.")


def alert(problem: str) -> None:
    """After the commit, so that trouble with alerts cannot stop the sealer."""
    transaction.on_commit(lambda: raise_alerts([fault_alert(problem)]), robust=True)


def fault_alert(problem: str) -> Alert:
    return new_alert("failed_verification", Alert.Severity.CRITICAL, f"The history does not verify. {problem}")
