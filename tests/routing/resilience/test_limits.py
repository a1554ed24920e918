import time
from decimal import Decimal

import pytest

from reach_base import event_loop
from registry.models import Grant
from registry.snapshot import current_snapshot
from routing.calls.models import Call
from routing.resilience.slots import Permits
from tests.support.cast import ORDER, REFUND, configure, grant, http_service, query_order, refund_order
from tests.support.http_service import HANG, Answer, run_http_service
from tests.support.installation import CLUSTER
from tests.support.programs import wait_until

TWO = {"rate_limit": {"capacity": 2, "refill_per_sec": Decimal("0.01")}}


@pytest.mark.parametrize("whose", ["agent support", "capability query_order", "service shop"])
def test_a_rate_limit_answers_with_the_time_to_wait(support, shop, whose):
    sections = {
        "agent support": {"agents": [{"name": "support", **TWO}]},
        "capability query_order": {"capabilities": [query_order(**TWO)]},
        "service shop": {"services": [http_service("shop", shop.url, **TWO)]},
    }
    configure(**sections[whose])
    first = support.call("query_order", ORDER, request_id="r-1")
    assert support.call("query_order", ORDER, dry_run=True).http == 200

    second, third = (support.call("query_order", ORDER) for _ in range(2))

    assert (second["status"], third.outcome) == ("success", (429, "failed", "rate_limited"))
    assert whose in third["error"]["message"]
    assert 50 < int(third.headers["Retry-After"]) <= 100
    assert (support.call("query_order", ORDER, request_id="r-1"), len(shop.requests)) == (first, 2)


def test_retries_stay_within_a_services_rate_limit(support, shop):
    configure(services=[http_service("shop", shop.url, **TWO)])
    shop.on("GET", "*", Answer(status=503))

    assert (support.call("query_order", ORDER).outcome[2], len(shop.requests)) == ("rate_limited", 2)


@pytest.fixture
def one_slot(support, shop, held):
    """The shop runs one call at a time, and is busy with one."""
    configure(services=[http_service("shop", shop.url, limits={"running": 1, "waiting": 1, "queued": 3})])
    shop.on("GET", "/orders/slow", held)
    support.call("query_order", {"order_id": "slow"}, background=True)
    held.wait_for()


def test_a_full_service_sheds_load_and_leaves_other_services_alone(support, shop, one_slot, held):
    with run_http_service() as other:
        route = query_order()["endpoint_config"] | {"service": "other"}
        configure(
            services=[http_service("other", other.url)],
            capabilities=[query_order(name="elsewhere", endpoint_config=route)],
            grants=[grant(resource="other/*")],
        )
        queued = [support.call("query_order", ORDER, background=True) for _ in range(3)]

        shed = support.call("query_order", ORDER, background=True)

        assert (shed.outcome, shed.headers["Retry-After"]) == ((503, "failed", "service_busy"), "1")
        assert support.call("elsewhere", ORDER)["status"] == "success"
    assert ([support.task(reply)["status"] for reply in queued], len(shop.requests)) == (["queued"] * 3, 1)
    held.release()
    assert [support.task(reply, wait=8)["status"] for reply in queued] == ["success"] * 3


def test_a_write_that_waits_for_a_slot_is_unmarked_and_stopped_by_a_revocation(
    support, shop, one_slot, held, in_parallel
):
    caller = in_parallel.submit(support.call, "refund_order", REFUND)
    assert wait_until(Call.objects.filter(is_write=True).first).sending_mark == 0
    if not CLUSTER:  # There, waiting callers are queued like any other.
        assert support.call("query_order", ORDER).outcome == (503, "failed", "service_busy")

    configure(delete=Grant.objects.all())
    held.release()

    assert (support.finished(caller.result())["status"], len(shop.requests)) == ("denied", 1)


def test_a_full_line_turns_nobody_away_while_it_has_free_slots_still_to_take(shop):
    configure(services=[http_service("shop", shop.url, limits={"running": 3, "waiting": 2})])
    service, running, waiting = current_snapshot().services["shop"], Permits(), [Permits() for _ in range(5)]
    try:
        assert event_loop.run(running.take_slot(service))
        assert [event_loop.run(permits.join_queue(service)) for permits in waiting] == [True] * 4 + [False]
    finally:
        for permits in (running, *waiting):
            event_loop.run(permits.release())


def test_no_more_run_at_once_than_the_limit(support, shop, in_parallel):
    configure(services=[http_service("shop", shop.url, limits={"running": 3})])
    running, peak = set(), []

    def answer(request):
        running.add(request.path)
        peak.append(len(running))
        time.sleep(0.05)
        running.discard(request.path)
        return Answer(json={})

    shop.on("GET", "*", answer)

    def call(number):
        return support.finished(support.call("query_order", {"order_id": str(number)}, background=number % 2))

    assert {reply["status"] for reply in in_parallel.map(call, range(30))} == {"success"}
    assert max(peak) <= 3


def test_a_budget_spans_the_calls_of_a_trace(support, shop):
    shop.on("GET", "*", Answer(json={}, delay=0.3), HANG)

    first = support.call("query_order", ORDER, trace_id="t-1", context={"budget_ms": 2000})
    second = support.call("query_order", ORDER, trace_id="t-1")
    third = support.call("query_order", ORDER, trace_id="t-1", context={"budget_ms": 9000})

    left = first["meta"]["budget_left_ms"]
    assert 0 < left <= 1700
    assert (second.outcome[2], second["meta"]["budget_left_ms"]) == ("timeout", 0)
    assert Call.objects.get(pk=second["task_id"]).timeout_ms == left
    assert (third.outcome, len(shop.requests)) == ((409, "failed", "budget_exhausted"), 2)
    assert "budget_left_ms" not in support.call("refund_order", REFUND, trace_id="t-2")["meta"]


def test_a_write_is_not_sent_with_too_little_time_to_be_answered(support, shop, in_parallel):
    configure(
        services=[http_service("shop", shop.url, limits={"running": 1})], capabilities=[refund_order(timeout_ms=2500)]
    )
    shop.on("POST", "*", Answer(json={}, delay=0.9))

    def refund(amount):
        return support.finished(support.call("refund_order", REFUND | {"amount": amount}))["status"]

    statuses = list(in_parallel.map(refund, range(4)))

    assert ("unknown" in statuses, statuses.count("success")) == (False, len(shop.requests))


def test_a_budget_never_cuts_a_write_short_and_binds_queued_reads(support, shop):
    configure(services=[http_service("shop", shop.url, limits={"running": 1})])
    shop.on("*", "*", Answer(json={}, delay=0.5))
    assert support.call("refund_order", REFUND, context={"budget_ms": 100})["status"] == "success"

    budgeted = {"trace_id": "t-1", "context": {"budget_ms": 900}, "background": True}
    queued = [support.call("query_order", ORDER, **budgeted) for _ in range(4)]

    assert [support.finished(reply)["status"] for reply in queued if reply.http == 202].count("success") <= 2


def test_a_cancelled_call_passes_its_turn_on(support, one_slot, held):
    first, second = (support.call("query_order", ORDER, background=True) for _ in range(2))
    assert support.task(second, wait=0.3)["status"] == "queued"
    support.cancel(first)

    held.release()

    assert support.task(second, wait=7)["status"] == "success"
