"""Keeps the search index in step with the history, in the background."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from django.db import connection
from django.db.models import Max, Min, Q
from django.utils import timezone

from audit.history import followers, lookup
from audit.history.search import postings
from audit.history.search.filters import EXACT_FILTERS, Filters, Parameters, exact_values
from audit.models import Entry, Period
from reach_base.store import statements

FOLLOWER = "search"
# The history's own table has indexes on these.
COLUMN_FILTERS = ("task_id", "trace_id")
_INDEXED_FILTERS = [name for name in EXACT_FILTERS if name not in COLUMN_FILTERS]
# A search by time looks at up to this many entries too many at each end.
PERIOD = 256
_ENTRIES_A_READ = 500
_WIDEN = """
    INSERT INTO audit_period AS known (number, earliest, latest, earliest_request) VALUES {rows}
    ON CONFLICT (number) DO UPDATE SET
    earliest_request = CASE WHEN excluded.earliest_request < known.earliest_request
        THEN excluded.earliest_request ELSE known.earliest_request END,
    earliest = CASE WHEN excluded.earliest < known.earliest THEN excluded.earliest ELSE known.earliest END,
    latest = CASE WHEN excluded.latest > known.latest THEN excluded.latest ELSE known.latest END
"""


def catch_up() -> None:
    """Index whatever has been committed. Another follower's failure is no reason to refuse a search."""
    followers.catch_up(FOLLOWER)


def add(entries: Sequence[Entry]) -> None:
    """Index entries by the values of the exact filters, the words of their parameters, and their times."""
    ids_by_term = defaultdict(list)
    for entry in entries:
        for name, value in exact_values(entry, _INDEXED_FILTERS):
            ids_by_term[term(name, value)].append(entry.id)
        for word in Parameters(entry).words():
            ids_by_term[term("q", word)].append(entry.id)
    postings.add(ids_by_term)
    _widen_periods(entries)


def term(name: str, value: str) -> str:
    return f"{name} {value}"


def has_value(name: str, value: str) -> bool:
    """Whether any entry was indexed with this value of an exact filter."""
    catch_up()
    return any(postings.having([[term(name, value)]], all_ids()))


def all_ids() -> range:
    """Ascending, and up to now: whatever is recorded later lies outside."""
    return range((Entry.objects.aggregate(newest=Max("pk"))["newest"] or 0) + 1)


def ids_in_time(filters: Filters) -> range:
    """The ids that hold every entry of the time asked. They follow time only roughly, since clocks differ and step."""
    periods = Period.objects.filter(_within(latest__gte=filters.since, earliest__lt=filters.until))
    first, last = periods.aggregate(Min("number"), Max("number")).values()
    return range(0) if first is None else range(first * PERIOD, (last + 1) * PERIOD)


def next_run(first: datetime | None, last: datetime | None, ids: range) -> range:
    """The first unbroken part of `ids`, which may run up or down, that can hold a request from `first` to `last`.

    A call that waited a week so adds its own period to a search, and not that week's.
    """
    if not ids:
        return ids
    low, high = sorted((ids[0], ids[-1]))
    wanted = _within(latest__gte=first, earliest_request__lte=last)
    numbers = Period.objects.order_by("number" if ids.step > 0 else "-number").values_list("number", flat=True)
    start = numbers.filter(wanted, number__range=(low // PERIOD, high // PERIOD)).first()
    if start is None:
        return range(0)
    end = ids[-1] // PERIOD
    if wanted and (gap := numbers.filter(~wanted, number__range=sorted((start, end))).first()) is not None:
        end = gap - ids.step
    return range(max(low, min(start, end) * PERIOD), min(high + 1, (max(start, end) + 1) * PERIOD))[:: ids.step]


def request_spans(ids: Iterable[int]) -> dict[int, tuple[datetime, datetime]]:
    """The times between which the entries of each period were requested, by the period's number."""
    periods = Period.objects.filter(number__in={entry_id // PERIOD for entry_id in ids})
    return {period.number: (period.earliest_request, period.latest) for period in periods}


def _within(**limits: datetime | None) -> Q:
    return Q(**{name: limit for name, limit in limits.items() if limit})


def _widen_periods(entries: Iterable[Entry]) -> None:
    """Stretch each period's times to cover these entries."""
    times = defaultdict(list)
    for entry in entries:
        at = entry.at or timezone.now()
        times[entry.pk // PERIOD].append((at, entry.requested_at or at))
    stored, rows = connection.ops.adapt_datetimefield_value, []
    for number, pairs in times.items():
        written, requested = zip(*pairs, strict=True)
        rows.append((number, stored(min(written)), stored(max(written)), stored(min(requested))))
    statements.execute_for_rows(_WIDEN, rows)


def add_as_they_are(ids: list[int]) -> None:
    """Index entries whether or not they pass their check. A search shows those that fail, marked."""
    for start in range(0, len(ids), _ENTRIES_A_READ):
        add(lookup.checked(Entry.objects.filter(pk__in=ids[start : start + _ENTRIES_A_READ])))


def after_erasing(entry_ids: Iterable[int]) -> None:
    """Index erased entries again, by what is left of them."""
    ids = sorted(entry_ids)
    postings.remove(ids)
    add_as_they_are(ids)


def before_pruning(position: int) -> None:
    """Take the entries up to a position out of the index."""
    ids = list(Entry.objects.filter(position__lte=position).values_list("pk", flat=True))
    postings.remove(ids)
    kept = Entry.objects.exclude(position__lte=position).order_by("pk").values_list("pk", flat=True).first()
    (Period.objects.filter(number__lt=kept // PERIOD) if kept else Period.objects.all()).delete()
