"""Gives each committed entry its position and link in the chain, and replaces the key that signs them.

Entries are taken as they become visible, not by a cursor over ids: on PostgreSQL a lower id can commit later.
"""

from collections.abc import Callable
from functools import partial

from django.db import connection, transaction

from audit.alerts import new_alert, raise_alerts
from audit.history import chain, entries
from audit.models import Alert, ChainHead, Entry
from reach_base import encryption
from reach_base.store import statements
from reach_base.store.keyring import SigningKey, keyring

# On SQLite, calls wait for the write lock while a batch is sealed.
BATCH = 100

# `UPDATE ... FROM` would need a newer SQLite than Django does.
_STORE_LINKS = """
    WITH sealed (id, "position", link) AS (VALUES {rows})
    UPDATE audit_entry SET ("position", link) = (SELECT "position", link FROM sealed WHERE sealed.id = audit_entry.id)
    WHERE id IN (SELECT id FROM sealed)
"""


def seal() -> None:
    """Seal whatever is waiting now. It stops there, or under load it might never return."""
    newest = newest_unsealed()
    while newest is not None:
        with transaction.atomic():
            batch = seal_batch(chain.locked_head(), BATCH)
        if len(batch) < BATCH or batch[-1].id >= newest:
            break
    transaction.on_commit(chain.note_end)


def newest_unsealed() -> int | None:
    """The id of the last entry that is waiting, if any is."""
    return statements.first_value('SELECT id FROM audit_entry WHERE "position" IS NULL ORDER BY id DESC LIMIT 1')


def seal_batch(head: ChainHead, size: int) -> list[chain.Stored]:
    """Check and seal the oldest waiting entries, move the locked head past them, and return them as they are now."""
    if not (batch := chain.read_unsealed(size)):
        return []
    _check_head(head)
    seen, anchors = set(chain.first_positions(batch)), chain.Anchors(batch, head)
    refused = rolled_back = False
    for row in batch:
        head.position += 1
        if row.entry and row.is_authentic and row.entry.uid not in seen:
            if not anchors.hold(row.entry, head.position):
                head.link, rolled_back = chain.LOST_HEAD, True
            head.link = row.link_after(head.link, head.position, row.entry.mac)
            row.entry.position, row.entry.link = head.position, head.link
            seen.add(row.entry.uid)
        else:
            head.link, refused = chain.REFUSED + row.link_after(head.link, head.position, ""), True
        row.position, row.link = head.position, head.link
        anchors.links[head.position] = head.link
    statements.execute_for_rows(_STORE_LINKS, [(row.id, row.position, row.link) for row in batch])
    chain.save_head(head)
    transaction.on_commit(partial(entries.last_seen.note, head))
    if refused:
        alert("An entry was altered, forged or copied before it was sealed.")
    if rolled_back:
        alert("The history was put back to an earlier state, or sealed a second time.")
    return batch


def _check_head(head: ChainHead) -> None:
    """Leave a visible break in the chain if someone has moved its head, since signing it would cover their tracks."""
    last = chain.last_position()
    if not chain.is_trusted(head):
        head.chain_id, head.pruned_position, head.pruned_link = "", 0, ""
    elif last <= head.position:
        return
    head.position, head.link = last, chain.LOST_HEAD
    alert("The record of where the history ends was altered or removed.")


def alert(problem: str) -> None:
    """Raise an alert about the history after the commit, so that trouble with alerts cannot stop the sealer."""
    transaction.on_commit(lambda: raise_alerts([fault_alert(problem)]), robust=True)


def fault_alert(problem: str) -> Alert:
    return new_alert("failed_verification", Alert.Severity.CRITICAL, f"The history does not verify. {problem}")


@transaction.atomic
def change_signing_key(record: Callable[[], None]) -> None:
    """Replace the key that signs the history, so that the old one can neither add to it nor rewrite it.

    The old key goes on counting for the positions that it signed, and for no later one. The first link under the new
    key covers the last one under the old, which is a hash of all before it. So even with the old key, a change shows.

    `record` writes the first entry under the new key. Others can write none until the transaction ends.
    """
    chain.locked_head()
    new_key = SigningKey(encryption.new_key())
    # Most of the work is done before writers have to wait.
    seal()
    _sign_erasures_again(new_key)
    _stop_writers()
    seal()
    head = chain.locked_head()
    trusted = chain.is_trusted(head)
    keyring.replace_signing_key(new_key.material, max(chain.last_position(), head.position if trusted else 0))
    # An altered head stays as it is, for the sealer to report.
    if trusted:
        chain.save_head(head)
    record()
    seal()


def _sign_erasures_again(new_key: SigningKey) -> None:
    """No link covers an erasure, so only the current key may vouch for one."""
    for ids in chain.id_batches(Entry.objects.filter(erasure_mac__gt=""), BATCH):
        for row in chain.read(Entry.objects.filter(pk__in=ids)):
            if row.entry and row.is_authentic:
                Entry.objects.filter(pk=row.id).update(erasure_mac=entries.erasure_mac(row.entry, new_key))


def _stop_writers() -> None:
    """Wait for the entries that are being written, and hold back further ones. A SQLite transaction already does."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("LOCK TABLE audit_entry IN SHARE ROW EXCLUSIVE MODE")
