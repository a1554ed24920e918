import socket
import time
from contextlib import ExitStack
from decimal import Decimal

import pytest

from audit.models import Alert, Entry
from reach_base.problems import InvalidInput
from registry.models import Capability, Grant
from routing.calls.models import Call
from tests.support.api import Api
from tests.support.cast import ORDER, REFUND, configure, grant, http_service, query_order, refund_order
from tests.support.http_service import HANG, Answer, run_http_service
from tests.support.programs import wait_until

DOWN, FINE = Answer(status=503), Answer(json={"fine": True})


def test_a_breaker_spares_a_dead_service_alerts_and_closes_after_one_good_probe(support, shop, held):
    configure(capabilities=[query_order(retries=0)])
    shop.on("*", "*", DOWN)

    codes = [support.call("query_order", ORDER).outcome[2] for _ in range(12)]
    refund = support.call("refund_order", REFUND)

    assert (codes, len(shop.requests)) == (["service_fault"] * 10 + ["circuit_open"] * 2, 10)
    assert (refund.outcome, refund["error"]["side_effect"]) == ((200, "failed", "circuit_open"), "none")
    assert wait_until(Alert.objects.filter(kind="breaker_open").first).service == "shop"

    shop.on("*", "*", held)
    time.sleep(refund["error"]["retry_after_ms"] / 1000)
    probe = support.call("query_order", ORDER, background=True)
    held.wait_for()
    assert support.call("query_order", ORDER).outcome[2] == "circuit_open"
    held.release()
    assert support.finished(probe)["status"] == support.call("query_order", ORDER)["status"] == "success"
    wait_until(lambda: not Alert.objects.filter(kind="breaker_open", closed_at=None).exists())


@pytest.mark.parametrize(("answer", "timeout_ms"), [(Answer(status=422), None), (Answer(status=401), None), (HANG, 20)])
def test_refusals_and_a_callers_own_haste_leave_the_breaker_alone(support, shop, answer, timeout_ms):
    shop.on("GET", "*", answer)
    for _ in range(12):
        support.call("query_order", ORDER, timeout_ms=timeout_ms)

    assert support.call("refund_order", REFUND)["status"] == "success"


def test_the_retry_budget_bounds_the_extra_load(support, shop, in_parallel):
    seen = set()
    shop.on("GET", "*", lambda request: FINE if request.path in seen or seen.add(request.path) else DOWN)

    for number in range(16):
        support.call("query_order", {"order_id": str(number)})

    assert 16 + 10 <= len(shop.requests) <= 16 + 10 + 16 * 0.15


@pytest.fixture
def backup(shop):
    with run_http_service() as service:
        configure(services=[http_service("backup", service.url)], grants=[grant(resource="backup/*")])
        yield service


def on_both(capability, first="shop", **options):
    route = capability["endpoint_config"] | options
    return capability | {"endpoint_config": [route | {"service": first}, route | {"service": "backup"}]}


def test_traffic_leaves_an_unhealthy_route_and_the_best_is_still_tried(support, shop, backup):
    configure(capabilities=[on_both(query_order(retries=0))])
    shop.on("GET", "*", DOWN)

    assert {support.call("query_order", ORDER)["status"] for _ in range(6)} == {"success"}
    assert (len(shop.requests), len(backup.requests)) == (2, 6)

    backup.stop()
    shop.on("GET", "*", FINE)
    assert support.call("query_order", ORDER)["meta"]["service"] == "shop"


def test_routes_of_equal_priority_share_the_load(support, shop, backup, held):
    configure(capabilities=[on_both(query_order(), priority=1)])
    shop.on("GET", "*", held)
    support.call("query_order", ORDER, background=True)
    held.wait_for()

    assert support.call("query_order", ORDER)["meta"]["service"] == "backup"
    held.release()


def test_a_hanging_route_leaves_time_for_the_next(support, shop, backup):
    configure(capabilities=[on_both(query_order(timeout_ms=2000))])
    shop.on("GET", "*", HANG)

    reply = support.call("query_order", ORDER)

    assert (reply["status"], reply["meta"]["service"]) == ("success", "backup")
    spans = [span for span in Call.objects.get().timeline if span["kind"] == "attempt"]
    assert [(span["service"], span["outcome"]) for span in spans] == [("shop", "timeout"), ("backup", "success")]
    assert {"connect_ms", "transfer_ms"} <= spans[1].keys()


def test_a_write_that_cannot_connect_has_time_to_move_on(support, backup):
    with ExitStack() as sockets:
        # With its backlog full, a listener ignores further connections, as a firewall would.
        full = sockets.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        for _ in range(3):
            filler = sockets.enter_context(socket.socket())
            filler.setblocking(False)
            filler.connect_ex(full.getsockname())
        configure(
            services=[http_service("silent", f"http://127.0.0.1:{full.getsockname()[1]}")],
            capabilities=[on_both(refund_order(timeout_ms=2000), "silent")],
            grants=[grant(resource="silent/*")],
        )

        reply = support.call("refund_order", REFUND)

    assert (reply["status"], reply["meta"]["service"], len(backup.requests)) == ("success", "backup", 1)


def test_an_adaptive_timeout_gives_up_on_a_straggler_and_tries_again(support, shop):
    configure(capabilities=[query_order(timeout_ms=30_000, adaptive_timeout={"min_ms": 500, "max_ms": 30_000})])
    shop.on("GET", "*", *[FINE] * 10, HANG, FINE)

    replies = [support.call("query_order", ORDER) for _ in range(11)]

    assert (replies[-1]["status"], replies[-1]["meta"]["retry_count"]) == ("success", 1)


def test_a_fixed_fallback_is_marked_and_never_hides_a_refusal(support, shop):
    configure(capabilities=[query_order(retries=0, fallback={"value": {"status": "not known"}})])
    shop.on("GET", "*", DOWN, Answer(status=404))

    degraded, refused = (support.call("query_order", ORDER) for _ in range(2))

    assert (degraded["status"], degraded["result"]) == ("success", {"status": "not known"})
    assert (degraded["meta"]["degraded"], degraded["meta"]["degraded_because"]) == (True, "service_fault")
    assert refused.outcome == (200, "failed", "service_refused")


@pytest.fixture
def cached_order(shop, backup):
    route = query_order()["endpoint_config"] | {"service": "backup"}
    other = query_order(name="cached_order", retries=0, endpoint_config=route, fallback={"capability": "query_order"})
    configure(capabilities=[query_order(retries=0, fallback={"capability": "cached_order"}), other])
    shop.on("GET", "*", DOWN)
    return other


def test_a_fallback_capability_is_an_ordinary_recorded_call(support, shop, backup, cached_order):
    backup.on("GET", "*", FINE, DOWN)

    reply = support.call("query_order", ORDER, trace_id="t-1")

    assert (reply["result"], reply["meta"]["degraded"], reply["meta"]["service"]) == (FINE.json, True, "backup")
    assert Entry.objects.get(task_id=reply["meta"]["fallback_task_id"]).trace_id == "t-1"
    assert support.call("query_order", ORDER).outcome == (200, "failed", "service_fault")
    assert (len(shop.requests), len(backup.requests)) == (2, 2), "two fallbacks that name each other do not loop"


@pytest.mark.parametrize("obstacle", ["grant", "token", "rule", "approval"])
def test_a_fallback_gives_no_rights(gateway, support, backup, cached_order, obstacle):
    if obstacle == "grant":
        configure(delete=Grant.objects.filter(resource="backup/*"))
    elif obstacle == "token":
        support = Api(gateway.url, support.post("/v1/tokens", {"capabilities": ["query_order"]})["token"])
    else:
        effect = "deny" if obstacle == "rule" else "approve"
        configure(rules=[{"name": "stop", "capability": "cached_order", "when": "true", "effect": effect}])

    assert (support.call("query_order", ORDER).outcome[2], backup.requests) == ("service_fault", [])


def test_fallbacks_are_checked_when_saved(cached_order):
    attempts = {
        "fallback: is for reads only": {"capabilities": [refund_order(fallback={"value": 1})]},
        "must be another read": {"capabilities": [query_order(fallback={"capability": "refund_order"})]},
        "capability 'query_order' would break": {"delete": Capability.objects.filter(name="cached_order")},
    }
    for message, change in attempts.items():
        with pytest.raises(InvalidInput, match=message):
            configure(**change)


def test_a_background_call_is_retried_later_and_alerts_when_it_gives_up(support, shop):
    configure(capabilities=[refund_order(retries=0, retry_later_sec=[1])])
    shop.on("POST", "*", Answer(status=429))

    assert (support.call("refund_order", REFUND).outcome[2], len(shop.requests)) == ("service_throttled", 1)
    reply = support.call("refund_order", REFUND, background=True)
    support.reaches(reply, "retrying")

    assert (support.finished(reply).outcome[2], len(shop.requests)) == ("service_throttled", 3)
    assert Alert.objects.get(kind="retries_exhausted").task_id == reply["task_id"]


@pytest.mark.parametrize(("idempotent", "status", "sent"), [(False, "unknown", 1), (True, "success", 2)])
def test_a_write_that_may_have_arrived_is_retried_later_only_if_idempotent(support, shop, idempotent, status, sent):
    configure(capabilities=[refund_order(retries=0, retry_later_sec=[1], idempotent=idempotent)])
    shop.on("POST", "*", DOWN, FINE)

    assert (support.finished(support.call("refund_order", REFUND, background=True))["status"]) == status
    assert len(shop.requests) == sent


def test_a_fallback_answers_when_every_breaker_is_open(support, shop, backup):
    configure(capabilities=[on_both(query_order(retries=0, fallback={"value": "later"}))])
    for service in (shop, backup):
        service.on("GET", "*", DOWN)

    replies = [support.call("query_order", ORDER) for _ in range(12)]

    assert ({reply["result"] for reply in replies}, replies[-1]["meta"]["degraded_because"]) == (
        {"later"},
        "circuit_open",
    )


@pytest.mark.parametrize("status", [401, 429])
def test_a_write_that_was_turned_away_does_not_move_on(support, shop, backup, status):
    configure(capabilities=[on_both(refund_order(retries=0))])
    shop.on("POST", "*", Answer(status=status))

    assert (support.call("refund_order", REFUND)["status"], backup.requests) == ("failed", [])


def test_queued_calls_keep_to_each_routes_rate_limit(support, shop, backup):
    once = {"capacity": 1, "refill_per_sec": Decimal("0.001")}
    configure(services=[http_service("shop", shop.url, rate_limit=once)], capabilities=[on_both(query_order())])

    for _ in range(4):
        assert support.finished(support.call("query_order", ORDER, background=True))["status"] == "success"

    assert (len(shop.requests), len(backup.requests)) == (1, 3)


def test_a_read_that_has_only_been_held_back_is_checked_again(support, shop, backup, in_parallel):
    slowly = {"capacity": 1, "refill_per_sec": Decimal("0.3")}
    route = query_order()["endpoint_config"] | {"service": "backup"}
    configure(services=[http_service("backup", backup.url, rate_limit=slowly)], capabilities=[query_order(retries=0)])
    configure(capabilities=[on_both(query_order(name="either")), query_order(name="drain", endpoint_config=route)])
    shop.on("GET", "*", DOWN)
    for name in ["query_order"] * 10 + ["drain"]:
        support.call(name, ORDER)
    caller = in_parallel.submit(support.call, "either", ORDER)
    wait_until(Call.objects.filter(status="retrying").exists)

    configure(delete=Grant.objects.all())

    assert (support.finished(caller.result())["status"], len(backup.requests)) == ("denied", 1)
