from datetime import timedelta

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from audit import statistics
from audit.history import entries, followers
from audit.models import LATENCY_BOUNDS_MS, Entry, Tally
from audit.statistics import Figures, figures_by, tallies, total
from registry.access.keys import create_key
from routing.calls.models import Call
from tests.support import cast, traffic
from tests.support.api import Api
from tests.support.http_service import Answer


def all_time():
    followers.catch_up()
    return Tally.objects.filter(span=Tally.Span.ALL_TIME)


def test_business_refusals_are_told_apart_from_errors_and_denials(support, stranger, shop):
    cast.configure(capabilities=[cast.query_order(retries=0)])
    shop.on("GET", "/orders/closed", Answer(status=422, json={"faults": ["period closed " * 400]}))
    shop.on("GET", "/orders/broken", Answer(status=500))
    shop.on("POST", "/refunds", Answer(status=502))
    for order in ("A1", "A2", "closed", "broken", 7):
        support.call("query_order", {"order_id": order})
    support.call("query_order", cast.ORDER, dry_run=True)
    support.call("refund_order", cast.REFUND)
    stranger.call("query_order", cast.ORDER)
    found = figures_by(all_time(), "agent", "capability", "service")
    assert {key: dict(each.outcomes) for key, each in found.items()} == {
        ("support", "query_order", "shop"): {"success": 2, "declined": 1, "error": 1, "refused": 1},
        ("support", "refund_order", "shop"): {"unknown": 1},
        ("stranger", "query_order", "shop"): {"denied": 1},
    }
    queries = found["support", "query_order", "shop"]
    assert (queries.error_percent, queries.latencies.total()) == (25, 4)


def test_made_up_names_share_one_row(support):
    for number in range(10):
        support.call(f"made_up_{number}")
    assert list(all_time().values_list("capability", "calls")) == [("(unknown)", 10)]


def test_a_flood_counts_as_all_its_refusals_and_only_once(store):
    entries.record(Entry.Kind.FLOOD, agent="support", status="failed", code="rate_limited", detail={"count": 250})
    assert [total(all_time()).outcomes for _ in range(2)] == [{"refused": 250}] * 2


def test_waiting_for_approval_is_not_latency(support):
    cast.configure(capabilities=[cast.refund_order(requires_approval=True)])
    approver = Api(str(support.http.base_url), create_key(cast.HOST, cast.person("ann", "admin")))
    approved, rejected = (support.call("refund_order", cast.REFUND | {"amount": amount}) for amount in (1, 2))
    Call.objects.update(created_at=timezone.now() - timedelta(minutes=30))
    for reply in (approved, rejected):
        approver.post(f"/v1/approvals/{reply['task_id']}/decision", {"approve": reply is approved, "reason": "Seen"})
        support.finished(reply)
    figures = total(all_time())
    assert (figures.outcomes, figures.latencies.total()) == ({"success": 1, "stopped": 1}, 1)
    assert figures.total_ms < 30 * 60_000


def test_pruning_keeps_a_year_of_days_and_the_totals(store):
    for days in (0, 31, 365, 500):
        traffic.calls(1, ago=timedelta(days=days))
    statistics.prune(timezone.now())
    long_ago = timezone.now() - timedelta(days=1000)
    assert [total(tallies(span, long_ago)).calls for span in statistics.KEPT_FOR] == [1, 3, 2, 3]
    assert total(all_time()).calls == 4


@pytest.mark.parametrize(("duration", "bucket"), [(0, 0), (5, 0), (6, 1), (60_001, len(LATENCY_BOUNDS_MS))])
def test_a_bucket_includes_its_upper_bound(store, duration, bucket):
    traffic.calls(2, duration_ms=duration)
    figures = total(all_time())
    assert (figures.latencies, figures.total_ms) == ({bucket: 2}, 2 * duration)


@given(st.lists(st.integers(0, len(LATENCY_BOUNDS_MS) - 1), min_size=1))
def test_the_median_lies_in_the_bucket_of_the_middle_call(buckets):
    figures = Figures()
    figures.latencies.update(buckets)
    middle = sorted(buckets)[(len(buckets) - 1) // 2]
    assert (0, *LATENCY_BOUNDS_MS)[middle] <= figures.median_ms <= min(LATENCY_BOUNDS_MS[middle], figures.p95_ms)
