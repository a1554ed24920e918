"""Keeps the search index in step with the history, in the background."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from django.db import connection
from django.db.models import Max, Min

from audit import chain, followers, sealing, signals
from audit.models import Entry, Follower
from audit.search import postings
from audit.search.filters import EXACT_FILTERS, Filters, values_of
from audit.search.models import Period
from audit.search.words import Parameters

FOLLOWER = "search"
# The history's own table has indexes on these.
COLUMN_FILTERS = ("task_id", "trace_id")
# A search by time looks at up to this many entries too many at each end.
PERIOD = 256
_ENTRIES_A_READ = 500
_WIDEN = """
    INSERT INTO audit_period AS known (number, earliest, latest) VALUES (%s, %s, %s) ON CONFLICT (number) DO UPDATE SET
    earliest = CASE WHEN excluded.earliest < known.earliest THEN excluded.earliest ELSE known.earliest END,
    latest = CASE WHEN excluded.latest > known.latest THEN excluded.latest ELSE known.latest END
"""


def connect() -> None:
    followers.follow(FOLLOWER, add)
    signals.erased.connect(_after_erasure)
    signals.pruned.connect(_before_pruning)


def catch_up() -> None:
    """Index whatever has been committed. Another follower's failure is no reason to refuse a search."""
    sealing.seal()
    end = chain.current_head().position
    try:
        followers.catch_up()
    except Exception:
        if not Follower.objects.filter(name=FOLLOWER, position__gte=end).exists():
            raise


def add(entries: Sequence[Entry]) -> None:
    ids_by_term = defaultdict(list)
    names = [name for name in EXACT_FILTERS if name not in COLUMN_FILTERS]
    for entry in entries:
        entry_id = entry.pk
        for name in names:
            for value in values_of(entry, name):
                ids_by_term[term(name, value)].append(entry_id)
        for word in Parameters(entry).words():
            ids_by_term[term("q", word)].append(entry_id)
    postings.add(ids_by_term)
    _widen_periods(entries)


def term(name: str, value: str) -> str:
    return f"{name} {value}"


def ids_in_time(filters: Filters) -> range:
    """Ids follow time only roughly, since clocks differ and step. This range holds every entry of the time asked."""
    limits = {"latest__gte": filters.since, "earliest__lt": filters.until}
    periods = Period.objects.filter(**{lookup: moment for lookup, moment in limits.items() if moment})
    first, last = periods.aggregate(Min("number"), Max("number")).values()
    return range(0) if first is None else range(first * PERIOD, (last + 1) * PERIOD)


def _widen_periods(entries: Iterable[Entry]) -> None:
    times = defaultdict(list)
    for entry in entries:
        times[entry.pk // PERIOD].append(entry.at)
    stored = connection.ops.adapt_datetimefield_value
    with connection.cursor() as cursor:
        cursor.executemany(_WIDEN, [(number, stored(min(each)), stored(max(each))) for number, each in times.items()])


def _after_erasure(entry_ids: Iterable[int], **_: Any) -> None:
    ids = sorted(entry_ids)
    postings.remove(ids)
    for start in range(0, len(ids), _ENTRIES_A_READ):
        remains = chain.read(Entry.objects.filter(pk__in=ids[start : start + _ENTRIES_A_READ]))
        add([row.entry for row in remains if row.entry])


def _before_pruning(position: int, **_: Any) -> None:
    ids = list(Entry.objects.filter(position__lte=position).values_list("pk", flat=True))
    postings.remove(ids)
    kept = Entry.objects.exclude(position__lte=position).order_by("pk").values_list("pk", flat=True).first()
    (Period.objects.filter(number__lt=kept // PERIOD) if kept else Period.objects.all()).delete()
