"""Counts the history's searches, for the metrics."""

from bisect import bisect_left
from collections import Counter, defaultdict

from django.db.models import F

from audit.models import Entry
from routing.search.models import SearchTally

# Stored rows refer to these by index, and one past the end is "slower".
LATENCY_BOUNDS_MS = (2, 5, 10, 25, 50, 100, 250, 1000, 2500, 10_000)


def count_searches(entries: list[Entry]) -> None:
    sums: defaultdict[tuple[str, str, str, int], Counter[str]] = defaultdict(Counter)
    for entry in entries:
        if entry.kind == Entry.Kind.SEARCH:
            detail, ms = entry.detail, entry.duration_ms or 0
            key = detail["via"], detail["strategy"], entry.status, bisect_left(LATENCY_BOUNDS_MS, ms)
            tokens = {name: detail[name] for name in ("shown_tokens", "whole_list_tokens")}
            sums[key].update(searches=1, total_ms=ms, **tokens)
    for (via, strategy, verdict, bucket), added in sums.items():
        row, _ = SearchTally.objects.get_or_create(via=via, strategy=strategy, verdict=verdict, latency_bucket=bucket)
        SearchTally.objects.filter(pk=row.pk).update(**{name: F(name) + more for name, more in added.items()})
