"""Prometheus metrics. They come from the database, so every process reports the same for the whole installation."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from django.db.models import Count, Max, Min, QuerySet, Sum
from django.utils import timezone
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from audit.alerts import outbox
from audit.models import LATENCY_BOUNDS_MS, Alert, Entry, Outcome, PeriodicJob, Tally
from audit.statistics import figures_by
from routing.calls.models import Call
from routing.calls.recovery.processes import live_processes
from routing.calls.states import UNFINISHED
from routing.calls.visibility import unresolved
from routing.search.learning.searches import SEARCH_LATENCY_BOUNDS_MS
from routing.search.models import SearchTally


class Metrics(Collector):
    def collect(self) -> Iterator[Metric]:
        totals = Tally.objects.filter(span=Tally.Span.ALL_TIME)
        yield _calls(totals)
        yield _durations(totals)
        yield from _searches()
        # Every unfinished call has a due time, which has an index.
        unfinished = Call.objects.filter(due_at__isnull=False)
        yield _counted("reach_unfinished_calls", "Calls that have not ended.", unfinished, "status", UNFINISHED)
        open_alerts = Alert.objects.filter(closed_at=None)
        yield _counted("reach_open_alerts", "Alerts that are open.", open_alerts, "severity", Alert.Severity.values)
        yield _counted("reach_processes", "Processes that are alive.", live_processes(), "role", ["server", "worker"])
        to_resolve = unresolved(Call.objects.all()).count()
        yield GaugeMetricFamily("reach_unresolved_calls", "Calls that wait for a person to resolve them.", to_resolve)
        yield GaugeMetricFamily("reach_outbox_messages", "Notifications not yet delivered.", outbox.waiting().count())
        unsealed = Entry.objects.filter(position=None).aggregate(count=Count("pk"), oldest=Min("at"))
        yield GaugeMetricFamily("reach_unsealed_entries", "History entries not yet in the chain.", unsealed["count"])
        age = (timezone.now() - unsealed["oldest"]).total_seconds() if unsealed["oldest"] else 0
        yield GaugeMetricFamily("reach_sealing_delay_seconds", "The age of the oldest unsealed entry.", age)
        last = PeriodicJob.objects.aggregate(last=Max("period_start"))["last"]
        checked_at = last.timestamp() if last else 0
        yield GaugeMetricFamily("reach_last_check_timestamp_seconds", "When the alert checks last ran.", checked_at)


def _calls(totals: QuerySet[Tally]) -> Metric:
    labels = ("agent", "capability", "service")
    family = CounterMetricFamily("reach_calls", "Calls that ended or were turned away.", labels=[*labels, "outcome"])
    for key, figures in figures_by(totals, *labels).items():
        # Zeros too, since `rate` cannot see a series' first step.
        for outcome in Outcome.values:
            family.add_metric([*key, outcome], figures.outcomes[outcome])
    return family


def _durations(totals: QuerySet[Tally]) -> Metric:
    labels, text = ("capability", "service"), "From the start of work to the outcome, over all attempts."
    family = HistogramMetricFamily("reach_call_duration_seconds", text, labels=labels)
    for key, figures in figures_by(totals, *labels).items():
        if figures.latencies:
            family.add_metric(key, _buckets(LATENCY_BOUNDS_MS, figures.latencies), figures.total_ms / 1000)
    return family


def _searches() -> Iterator[Metric]:
    rows, labels = SearchTally.objects.all(), ("via", "strategy", "verdict")
    searches = CounterMetricFamily("reach_searches", "Requests in words, by what they found.", labels=labels)
    for *key, count in rows.values_list(*labels).annotate(Sum("searches")):
        searches.add_metric(key, count)
    yield searches
    times = HistogramMetricFamily("reach_search_duration_seconds", "Time to search or route.", labels=["via"])
    for via, total_ms in rows.values_list("via").annotate(Sum("total_ms")):
        counts = Counter(dict(rows.filter(via=via).values_list("latency_bucket").annotate(Sum("searches"))))
        times.add_metric([via], _buckets(SEARCH_LATENCY_BOUNDS_MS, counts), total_ms / 1000)
    yield times
    text = "Estimated tokens of the shortlists shown, and of the whole lists that they stood for."
    tokens = CounterMetricFamily("reach_context_tokens", text, labels=["list"])
    for name, total in rows.aggregate(shown=Sum("shown_tokens"), whole=Sum("whole_list_tokens")).items():
        tokens.add_metric([name], total or 0)
    yield tokens


def _buckets(bounds_ms: Sequence[int], counts: Counter[int]) -> list[tuple[str, int]]:
    bounds = [*(floatToGoString(bound / 1000) for bound in bounds_ms), "+Inf"]
    return list(zip(bounds, accumulate(counts[index] for index in range(len(bounds))), strict=True))


def _counted(name: str, text: str, rows: QuerySet[Any], label: str, values: Iterable[str]) -> Metric:
    counts = dict(rows.values_list(label).annotate(Count("pk")))
    family = GaugeMetricFamily(name, text, labels=[label])
    for value in sorted(values):
        family.add_metric([value], counts.get(value, 0))
    return family
