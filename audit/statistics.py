"""Counts calls by time, agent, capability and service, and adds those tallies up. They outlive their entries."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import connection
from django.db.models import Q, QuerySet, Sum
from django.utils import timezone

from audit.history.search.scope import is_since
from audit.models import ATTEMPTED, ERRORS, LATENCY_BOUNDS_MS, TURNED_AWAY, UNTIMED, Entry, Outcome, Tally
from reach_base.store import statements

# Stands for every name that is not a capability's, as an agent can make up any number of them. No name has brackets.
NO_SUCH_CAPABILITY = "(unknown)"
KEPT_FOR = {
    Tally.Span.FIVE_MINUTES: timedelta(hours=3),
    Tally.Span.QUARTER_HOUR: timedelta(days=400),
    Tally.Span.HOUR: timedelta(days=32),
    Tally.Span.DAY: timedelta(days=400),
}

# A Monday, so that weeks begin on Mondays.
_ORIGIN = datetime(1970, 1, 5, tzinfo=UTC)
_SPANS, _SHORTEST = Tally.Span.values, Tally.Span.FIVE_MINUTES.value
_COUNTED = (Entry.Kind.CALL, Entry.Kind.REFUSAL, Entry.Kind.FLOOD)
_BY_STATUS = {
    **{outcome.value: outcome for outcome in (Outcome.SUCCESS, Outcome.UNKNOWN, Outcome.DENIED, Outcome.SHADOWED)},
    **dict.fromkeys(("rejected", "cancelled"), Outcome.STOPPED),
}
_KEY = "span, start, agent, capability, service, service_id, outcome, latency_bucket"
# The ORM's upsert can replace a value, but not add to it.
_ADD = f"""
    INSERT INTO audit_tally ({_KEY}, calls, total_ms) VALUES {{rows}}
    ON CONFLICT ({_KEY}) DO UPDATE
    SET calls = audit_tally.calls + excluded.calls, total_ms = audit_tally.total_ms + excluded.total_ms
"""


def start_of(at: datetime, seconds: int) -> datetime:
    """When the span of that length which holds `at` began."""
    return at - (at - _ORIGIN) % timedelta(seconds=seconds) if seconds else _ORIGIN


def count(
    entries: Iterable[Entry], first_services: Mapping[str, str], services: Mapping[str, tuple[int, datetime]]
) -> None:
    """Add entries to the tallies.

    `first_services` has the capabilities that exist, and the service to charge when a call got no route. `services` has
    the id and creation time of each that exists.
    """
    calls: Counter[tuple[Any, ...]] = Counter()
    total_ms: Counter[tuple[Any, ...]] = Counter()
    for entry in entries:
        if entry.kind not in _COUNTED:
            continue
        outcome = outcome_of(entry)
        real = entry.kind == Entry.Kind.CALL or not entry.capability or entry.capability in first_services
        capability = entry.capability if real else NO_SUCH_CAPABILITY
        service = entry.service or first_services.get(capability, "")
        known = services.get(service)
        service_id = known[0] if known and is_since(entry, known[1]) else 0
        duration = entry.duration_ms if outcome in ATTEMPTED else None
        bucket = UNTIMED if duration is None else bisect_left(LATENCY_BOUNDS_MS, duration)
        key = (start_of(entry.at, _SHORTEST), entry.agent, capability, service, service_id, str(outcome), bucket)
        calls[key] += entry.detail["count"] if entry.kind == Entry.Kind.FLOOD else 1
        total_ms[key] += duration or 0
    _add_to_every_span(calls, total_ms)


def _add_to_every_span(calls: Counter[tuple[Any, ...]], total_ms: Counter[tuple[Any, ...]]) -> None:
    """Store counts whose keys begin with the start of a shortest span. Each longer span is made of whole such ones."""
    stored = connection.ops.adapt_datetimefield_value
    spans = {at: [(span, stored(start_of(at, span))) for span in _SPANS] for at in {key[0] for key in calls}}
    sums: defaultdict[tuple[Any, ...], list[int]] = defaultdict(lambda: [0, 0])
    for key in calls:
        for span in spans[key[0]]:
            row = sums[span + key[1:]]
            row[0] += calls[key]
            row[1] += total_ms[key]
    statements.execute_for_rows(_ADD, [(*key, *row) for key, row in sums.items()])


def outcome_of(entry: Entry) -> Outcome:
    """How the statistics class a call or refusal."""
    if entry.status in _BY_STATUS:
        return _BY_STATUS[entry.status]
    if entry.code == "paused":
        return Outcome.REFUSED
    error = entry.summary.get("error", {})
    kind = error.get("shortened", error).get("kind")
    if entry.kind != Entry.Kind.CALL:
        return Outcome.ERROR if kind == "system" and entry.code != "rate_limited" else Outcome.REFUSED
    if kind != "business":
        return Outcome.ERROR
    return Outcome.DECLINED if entry.attempts else Outcome.STOPPED


def prune(now: datetime) -> None:
    for span, kept_for in KEPT_FOR.items():
        Tally.objects.filter(span=span, start__lt=now - kept_for).delete()


@dataclass
class Figures:
    """The sums of some tallies, and the rates and latencies that follow from them."""

    outcomes: Counter[str] = field(default_factory=Counter)
    # Calls by the index of their latency bucket.
    latencies: Counter[int] = field(default_factory=Counter)
    total_ms: int = 0

    @property
    def calls(self) -> int:
        return self.outcomes.total()

    @property
    def attempted(self) -> int:
        return self._sum(ATTEMPTED)

    @property
    def errors(self) -> int:
        return self._sum(ERRORS)

    @property
    def turned_away(self) -> int:
        return self._sum(TURNED_AWAY)

    @property
    def error_percent(self) -> float | None:
        return 100 * self.errors / self.attempted if self.attempted else None

    @property
    def median_ms(self) -> float | None:
        return self._quantile_ms(0.5)

    @property
    def p95_ms(self) -> float | None:
        return self._quantile_ms(0.95)

    def _sum(self, outcomes: Iterable[Outcome]) -> int:
        return sum(self.outcomes[outcome] for outcome in outcomes)

    def _quantile_ms(self, share: float) -> float | None:
        """Estimated as Prometheus does it: evenly spread within a bucket, and no higher than the last bound."""
        if not (rank := share * self.latencies.total()):
            return None
        for index, (low, high) in enumerate(zip((0, *LATENCY_BOUNDS_MS), LATENCY_BOUNDS_MS, strict=False)):
            if rank <= self.latencies[index]:
                return low + (high - low) * rank / self.latencies[index]
            rank -= self.latencies[index]
        return LATENCY_BOUNDS_MS[-1]


def tallies(span: Tally.Span, since: datetime, until: datetime | None = None) -> QuerySet[Tally]:
    """The tallies from the span that holds `since` on. Requests that came from no known agent are left out."""
    rows = Tally.objects.filter(span=span, start__gte=start_of(since, span)).exclude(agent="")
    return rows.filter(start__lt=until) if until else rows


def tallies_between(since: datetime, until: datetime) -> QuerySet[Tally]:
    """Exactly the calls from one quarter hour to another, such as a day in any time zone, in as few rows as can be."""
    spans = [Tally.Span.DAY, Tally.Span.HOUR, Tally.Span.QUARTER_HOUR]
    return Tally.objects.filter(_covering(since.astimezone(UTC), until.astimezone(UTC), spans)).exclude(agent="")


def _covering(since: datetime, until: datetime, spans: list[Tally.Span]) -> Q:
    """Cover the middle of a range with the longest of `spans`, and what is left at each end with shorter ones."""
    span, *shorter = spans
    if since >= until:
        return Q(pk__in=[])
    if not shorter:
        return Q(span=span, start__gte=since, start__lt=until)
    earliest = max(since, timezone.now() - KEPT_FOR[span])
    first, end = start_of(earliest - timedelta.resolution, span) + timedelta(seconds=span), start_of(until, span)
    if first >= end:
        return _covering(since, until, shorter)
    middle = Q(span=span, start__gte=first, start__lt=end)
    return _covering(since, first, shorter) | middle | _covering(end, until, shorter)


def figures_by(rows: QuerySet[Tally], *fields: str) -> defaultdict[Any, Figures]:
    """Add tallies up, keyed by the value of the one field, or by a tuple of several."""
    found: defaultdict[Any, Figures] = defaultdict(Figures)
    sums = rows.values_list(*fields, "outcome", "latency_bucket").annotate(Sum("calls"), Sum("total_ms"))
    for *key, outcome, bucket, calls, total_ms in sums:
        figures = found[key[0] if len(key) == 1 else tuple(key)]
        figures.outcomes[outcome] += calls
        figures.total_ms += total_ms
        if bucket != UNTIMED:
            figures.latencies[bucket] += calls
    return found


def total(rows: QuerySet[Tally]) -> Figures:
    return figures_by(rows)[()]


def busiest(rows: QuerySet[Tally], *fields: str) -> list[tuple[Any, Figures]]:
    return sorted(figures_by(rows, *fields).items(), key=lambda item: (-item[1].calls, item[0]))
