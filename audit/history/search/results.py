"""Searches for entries or for requests. An index suggests entries, and each is checked against filters and scope.

Requests are listed in the order in which they were made, with a call's votes folded in. Their entries are written when
they end, so that is not the order of the ids. The index knows between which times each run of entries was requested,
and a page reads only the runs that can still change it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import NamedTuple, Protocol

from django.utils.translation import gettext as _

from audit.history import chain, lookup
from audit.history.search import index, postings
from audit.history.search.filters import Filters
from audit.history.search.scope import Scope
from audit.models import Entry
from reach_base.ids import time_in
from reach_base.problems import InvalidInput, Problem
from reach_base.wiring import not_wired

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


_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_CURSOR = re.compile("([0-9]{1,17})-([0-9a-f]{32}|)-([0-9]{1,18})")
# Enough to place an entry, and nothing that has to be decrypted.
_PLACING_FIELDS = ("kind", "at", "accepted_at", "task_id")
_PLACES_A_READ = 2 * index.PERIOD
# An export puts this many requests in order at a time.
_PLACES_A_PASS = 5000


class Unfinished(Protocol):
    """The calls that have no entry yet. They live above this package."""

    def listed(self, filters: Filters, scope: Scope) -> dict[str, datetime]:
        """When each one that may match was requested, by task id."""

    def entries(self, task_ids: Sequence[str]) -> dict[str, Entry]:
        """What each would say if it were recorded now, without those that have ended."""


# Set in `reach_site.wiring`.
unfinished_calls: Callable[[], Unfinished] = not_wired


class Place(NamedTuple):
    """Where a request stands in the list. A call keeps its place when it ends."""

    requested_at: datetime
    task_id: str
    # 0 until it has an entry.
    entry_id: int

    @property
    def cursor(self) -> str:
        return f"{(self.requested_at - _EPOCH) // _MICROSECOND}-{self.task_id}-{self.entry_id}"

    @classmethod
    def of(cls, cursor: str) -> "Place":
        if not (parts := _CURSOR.fullmatch(cursor)):
            raise InvalidInput(Problem("cursor", _("is not one that a search gave")))
        return cls(_EPOCH + int(parts[1]) * _MICROSECOND, parts[2], int(parts[3]))


def page_of(filters: Filters, scope: Scope, cursor: str = "", limit: int = PAGE_SIZE) -> tuple[list[Entry], str | None]:
    """The requests or the entries, as the filters ask, newest first, and the cursor of the next page."""
    if filters.by_request:
        after = Place.of(cursor) if cursor else None
        return RequestSearch(filters, scope, newest_first=True).page(after, limit)
    page = search(filters, scope, cursor, limit)
    return page.entries, page.next_cursor


class RequestSearch:
    """One search over what had been requested when it was made."""

    def __init__(self, filters: Filters, scope: Scope, newest_first: bool) -> None:
        self._filters, self._scope, self._newest_first = filters, scope, newest_first
        # These first: a call that ends between the two queries is then in both, rather than in neither.
        self._unfinished = unfinished_calls().listed(filters, scope)
        self._ids = index.all_ids()[:: -1 if newest_first else 1]
        index.catch_up()

    def page(self, after: Place | None, limit: int) -> tuple[list[Entry], str | None]:
        """The next matches past `after`, and the cursor of the page that follows."""
        found: list[Entry] = []
        # One more than the limit tells whether there is a next page.
        count, examined = limit + 1, 0
        while True:
            places = self._next_places(after, count)
            rows = self._read(places)
            for place in places:
                if place in rows:
                    if after and len(found) == limit:
                        return self._with_events(found), after.cursor
                    found.append(rows[place])
                after = place
            examined += len(places)
            if len(places) < count or examined >= MAX_CANDIDATES:
                return self._with_events(found), places[-1].cursor if len(places) == count else None
            count = max(count, _PLACES_A_READ)

    def batches(self, size: int) -> Iterator[list[Entry]]:
        """Every match, some at a time, for an export."""
        after = None
        while places := self._next_places(after, _PLACES_A_PASS):
            for start in range(0, len(places), size):
                yield self._with_events(list(self._read(places[start : start + size]).values()))
            after = places[-1]

    def _next_places(self, after: Place | None, count: int) -> list[Place]:
        """The places of the first `count` requests past `after` that may match."""
        near, far = (self._filters.since, self._filters.until)[:: self._ids.step]
        near = after.requested_at if after else near
        best = self._nearest([Place(at, task_id, 0) for task_id, at in self._unfinished.items()], after, count)
        ids = self._ids
        while True:
            # Once there are enough, only what is nearer than the last of them can still matter.
            times = (near, best[-1].requested_at if len(best) == count else far)[:: self._ids.step]
            if not (run := index.next_run(times[0], times[1], ids)):
                return best
            batch = list(islice(candidates(self._filters, self._scope, run), size := max(count, index.PERIOD)))
            best = self._nearest([*best, *self._places_of(batch)], after, count)
            ids = ids[ids.index(batch[-1] if len(batch) == size else run[-1]) + 1 :]

    def _nearest(self, places: list[Place], after: Place | None, count: int) -> list[Place]:
        if after:
            places = [place for place in places if (place < after if self._newest_first else place > after)]
        in_time = (place for place in places if self._filters.in_time(place.requested_at))
        return sorted(in_time, reverse=self._newest_first)[:count]

    def _places_of(self, ids: list[int]) -> Iterator[Place]:
        """Where these entries stand. One whose time was altered stays among its neighbours, where it can be found."""
        spans = index.request_spans(ids) if ids else {}
        for start in range(0, len(ids), _PLACES_A_READ):
            rows = chain.read(Entry.objects.filter(pk__in=ids[start : start + _PLACES_A_READ]), _PLACING_FIELDS)
            for entry in map(lookup.salvaged_from, rows):
                span = spans.get(entry.pk // index.PERIOD)
                if span and entry.task_id not in self._unfinished:
                    at = min(max(entry.requested_at or span[1], span[0]), span[1])
                    yield Place(at, entry.task_id if time_in(entry.task_id) else "", entry.pk)

    def _read(self, places: list[Place]) -> dict[Place, Entry]:
        """Read the entries at these places, and keep those that do match, in order."""
        stored = lookup.by_id([place.entry_id for place in places if place.entry_id])
        calls = _current_entries([place.task_id for place in places if not place.entry_id])
        rows = {place: stored.get(place.entry_id) or calls.get(place.task_id) for place in places}
        return {place: row for place, row in rows.items() if row and is_shown(row, self._filters, self._scope)}

    def _with_events(self, rows: list[Entry]) -> list[Entry]:
        """Add to each call its votes, late outcome and resolution."""
        task_ids, events = {row.task_id for row in rows if row.task_id}, defaultdict(list)
        # Whatever else is recorded about these calls, so that altering its kind does not hide a vote.
        about = Entry.objects.filter(task_id__in=task_ids).exclude(pk__in=[row.pk for row in rows if row.pk])
        for entry in lookup.checked(about.order_by("pk")):
            if (entry.kind in Entry.EVENT_KINDS or not entry.verified) and self._scope.covers(entry):
                events[entry.task_id].append(entry)
        for row in rows:
            row.events = events[row.task_id]
        return rows


def _current_entries(task_ids: list[str]) -> dict[str, Entry]:
    """An entry for each call that was unfinished a moment ago, whether or not it has ended since."""
    calls = unfinished_calls().entries(task_ids) if task_ids else {}
    return calls | lookup.outcomes_of(set(task_ids) - calls.keys())
