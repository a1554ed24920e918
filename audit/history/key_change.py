"""Replaces the key that signs the history, so that the old one can neither add to it nor rewrite it.

The old key goes on counting for the positions that it signed, and for no later one. The first link under the new key
covers the last one under the old, which is a hash of all before it. So even with the old key, a change shows there.
"""

from collections.abc import Callable

from django.db import connection, transaction

from audit.history import chain, entries, sealing
from audit.history.erasure import id_batches
from audit.models import Entry
from reach_base import encryption
from reach_base.store.keyring import SigningKey, keyring


@transaction.atomic
def change_signing_key(record: Callable[[], None]) -> None:
    """`record` writes the first entry under the new key. Others can write none until the transaction ends."""
    chain.locked_head()
    new_key = SigningKey(encryption.new_key())
    # Most of the work is done before writers have to wait.
    sealing.seal()
    _sign_erasures_again(new_key)
    _stop_writers()
    sealing.seal()
    head = chain.locked_head()
    trusted = chain.is_trusted(head)
    keyring.replace_signing_key(new_key.material, max(chain.last_position(), head.position if trusted else 0))
    # An altered head stays as it is, for the sealer to report.
    if trusted:
        chain.save_head(head)
    record()
    sealing.seal()


def _sign_erasures_again(new_key: SigningKey) -> None:
    """No link covers an erasure, so only the current key may vouch for one."""
    for ids in id_batches(Entry.objects.filter(erasure_mac__gt="")):
        for row in chain.read(Entry.objects.filter(pk__in=ids)):
            if row.entry and row.is_authentic:
                Entry.objects.filter(pk=row.id).update(erasure_mac=entries.erasure_mac(row.entry, new_key))


def _stop_writers() -> None:
    """Wait for the entries that are being written, and hold back further ones. A SQLite transaction already does."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("LOCK TABLE audit_entry IN SHARE ROW EXCLUSIVE MODE")
