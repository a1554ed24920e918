"""The one search. An index suggests entries, and each is checked against the filters and the reader's scope."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from django.db.models import Max
from django.utils.translation import gettext as _

from audit import chain
from audit.models import Entry
from audit.search import index, postings
from audit.search.filters import Filters
from audit.search.scope import Scope
from reach_base.problems import InvalidInput, Problem

PAGE_SIZE = 50
# Text whose words are all common, but never together, would read the whole history. Such a page ends early instead.
MAX_CANDIDATES = 5000
# More words would add queries and rule out little. The rest are still checked on each candidate.
MAX_INDEXED_WORDS = 12
# The kind given to an entry whose columns were garbled in the database.
UNREADABLE = "unreadable"
_IDS_A_READ = 200


@dataclass(frozen=True)
class Page:
    entries: list[Entry]
    # The ids that have not been looked at.
    rest: range

    @property
    def next_cursor(self) -> str | None:
        return str(self.rest[0]) if self.rest else None


def search(filters: Filters, scope: Scope, cursor: str = "", limit: int = PAGE_SIZE) -> Page:
    """Newest first. Raises `InvalidInput` for a cursor that no page gave."""
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
        raise InvalidInput(Problem("cursor", _("is not one that a search gave")))
    ids = ids_to_search(filters, scope)
    if cursor:
        ids = range(ids.start, min(ids.stop, int(cursor) + 1))
    return read_page(filters, scope, ids[::-1], limit)


def ids_to_search(filters: Filters, scope: Scope) -> range:
    """Ascending, and up to now: whatever is recorded later lies outside."""
    newest = Entry.objects.aggregate(newest=Max("pk"))["newest"] or 0
    by_time = filters.since or filters.until
    if by_time or _needs(filters, scope):
        index.catch_up()
    ids = index.ids_in_time(filters) if by_time else range(newest + 1)
    return range(ids.start, min(ids.stop, newest + 1))


def read_page(filters: Filters, scope: Scope, ids: range, limit: int) -> Page:
    """The first matches among `ids`, which may run up or down."""
    found: list[Entry] = []
    candidates, examined = _candidates(filters, scope, ids), 0
    # One more than the limit tells whether there is a next page.
    while batch := list(islice(candidates, limit + 1 if not examined else max(limit + 1, _IDS_A_READ))):
        for entry in _entries(batch):
            if scope.covers(entry) and filters.match(entry):
                if len(found) == limit:
                    return Page(found, ids[ids.index(entry.pk) :])
                found.append(entry)
        examined += len(batch)
        if examined >= MAX_CANDIDATES:
            return Page(found, ids[ids.index(batch[-1]) + 1 :])
    return Page(found, range(0))


def _candidates(filters: Filters, scope: Scope, ids: range) -> Iterator[int]:
    if ids and (needs := _needs(filters, scope)):
        yield from postings.having(needs, ids)
        return
    rows = Entry.objects.filter(**_columns(filters)).order_by("pk" if ids.step > 0 else "-pk")
    while ids:
        batch = list(rows.filter(pk__range=sorted((ids[0], ids[-1]))).values_list("pk", flat=True)[:_IDS_A_READ])
        yield from batch
        ids = ids[ids.index(batch[-1]) + 1 :] if len(batch) == _IDS_A_READ else range(0)


def _columns(filters: Filters) -> dict[str, str]:
    return {name: value for name, value in filters.exact.items() if name in index.COLUMN_FILTERS}


def _needs(filters: Filters, scope: Scope) -> list[list[str]]:
    """Lists of terms, of each of which a match has one. None are needed where the table's own index is enough."""
    if _columns(filters):
        return []
    words = dict.fromkeys(word for wanted in filters.wanted for word in wanted.words)
    longest = sorted(words, key=len, reverse=True)[:MAX_INDEXED_WORDS]
    needs = [[index.term(name, value)] for name, value in [*filters.exact.items(), *(("q", word) for word in longest)]]
    if scope.services is not None:
        needs.append([index.term("service", name) for name in scope.services])
    return needs


def _entries(ids: list[int]) -> list[Entry]:
    stored = {row.id: row for row in chain.read(Entry.objects.filter(pk__in=ids))}
    rows = (stored[entry_id] for entry_id in ids if entry_id in stored)
    return [row.entry or Entry(pk=row.id, position=row.position, link=row.link, kind=UNREADABLE) for row in rows]
