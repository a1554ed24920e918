"""Takes what entries say about a person out of them, and signs what is left."""

from collections.abc import Callable

from django.db import transaction
from django.db.models import QuerySet

from audit.history import chain, entries
from audit.models import Entry
from reach_base.wiring import not_wired

ERASED = "[erased]"
# On SQLite, calls wait for the write lock while a batch is rewritten.
BATCH = 100

# Erases what was derived from the entries with these ids, in the same transaction. Set in `reach_site.wiring`.
after_erasing: Callable[[list[int]], None] = not_wired


def erase_entries(candidates: QuerySet[Entry], rewrite: Callable[[Entry], bool]) -> int:
    """`rewrite` changes an entry's personal fields in place, and says whether it did. Returns how many it changed."""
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
