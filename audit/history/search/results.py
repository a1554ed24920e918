"""The search for entries. An index suggests entries, and each is checked against the filters and the reader's scope."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from django.utils.translation import gettext as _

from audit.history import lookup
from audit.history.search import index, postings
from audit.history.search.filters import Filters
from audit.history.search.scope import Scope
from audit.models import Entry
from reach_base.problems import InvalidInput, Problem

PAGE_SIZE = 50
# Text whose words are all common, but never together, would read the whole history. Such a page ends early instead.
MAX_CANDIDATES = 5000
# More words would add queries and rule out little. The rest are still checked on each candidate.
MAX_INDEXED_WORDS = 12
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
    """A page of matching entries, newest first. Raises `InvalidInput` for a cursor that no page gave."""
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
        raise InvalidInput(Problem("cursor", _("is not one that a search gave")))
    ids = ids_to_search(filters, scope)
    if cursor:
        ids = range(ids.start, min(ids.stop, int(cursor) + 1))
    return read_page(filters, scope, ids[::-1], limit)


def ids_to_search(filters: Filters, scope: Scope) -> range:
    """The ids that can hold a match, ascending. It brings the index up to date, if the search needs it."""
    every = index.all_ids()
    by_time = filters.since or filters.until
    if by_time or _needs(filters, scope):
        index.catch_up()
    ids = index.ids_in_time(filters) if by_time else every
    return range(ids.start, min(ids.stop, every.stop))


def read_page(filters: Filters, scope: Scope, ids: range, limit: int) -> Page:
    """The first matches among `ids`, which may run up or down."""
    found: list[Entry] = []
    suggested, examined = candidates(filters, scope, ids), 0
    # One more than the limit tells whether there is a next page.
    while batch := list(islice(suggested, limit + 1 if not examined else max(limit + 1, _IDS_A_READ))):
        for entry in lookup.by_id(batch).values():
            if is_shown(entry, filters, scope):
                if len(found) == limit:
                    return Page(found, ids[ids.index(entry.pk) :])
                found.append(entry)
        examined += len(batch)
        if examined >= MAX_CANDIDATES:
            return Page(found, ids[ids.index(batch[-1]) + 1 :])
    return Page(found, range(0))


def is_shown(candidate: Entry, filters: Filters, scope: Scope) -> bool:
    """Whether a candidate is a result. An altered entry is still found by what it said when it was indexed."""
    if not scope.covers(candidate):
        return False
    if candidate.verified:
        return filters.match(candidate)
    return filters.by_request or not candidate.at or filters.in_time(candidate.at)


def candidates(filters: Filters, scope: Scope, ids: range) -> Iterator[int]:
    """Those of `ids`, in their order, that may match."""
    if ids and (needs := _needs(filters, scope)):
        yield from postings.having(needs, ids)
        return
    rows = Entry.objects.filter(**_columns(filters)).order_by("pk" if ids.step > 0 else "-pk")
    while ids:
        batch = list(rows.filter(pk__range=sorted((ids[0], ids[-1]))).values_list("pk", flat=True)[:_IDS_A_READ])
        yield from batch
        ids = ids[ids.index(batch[-1]) + 1 :] if len(batch) == _IDS_A_READ else range(0)


def _columns(filters: Filters) -> dict[str, list[str]]:
    """Conditions on the table itself, if it has an index for one of the filters."""
    if filters.exact.keys().isdisjoint(index.COLUMN_FILTERS):
        return {}
    return {f"{name}__in": values for name, values in filters.exact.items() if name in (*index.COLUMN_FILTERS, "kind")}


def _needs(filters: Filters, scope: Scope) -> list[list[str]]:
    """Lists of terms, of each of which a match has one. None are needed where the table's own index is enough."""
    if _columns(filters):
        return []
    words = dict.fromkeys(word for wanted in filters.wanted for word in wanted.words)
    longest = sorted(words, key=len, reverse=True)[:MAX_INDEXED_WORDS]
    needs = [*filters.exact.items(), *(("q", [word]) for word in longest)]
    if scope.services is not None:
        needs.append(("service", list(scope.services)))
    return [[index.term(name, value) for value in values] for name, values in needs]
