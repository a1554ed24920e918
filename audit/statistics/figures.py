"""Adds tallies up."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db.models import Q, QuerySet, Sum
from django.utils import timezone

from audit.models.statistics import ATTEMPTED, ERRORS, LATENCY_BOUNDS_MS, TURNED_AWAY, UNTIMED, Outcome, Tally
from audit.statistics.counts import KEPT_FOR, start_of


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
