import threading
from datetime import date
from decimal import Decimal

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reach_client import CallFailed, Reach, Refused, Unreachable, exact
from reach_client import gateway as client_gateway

from reach_base import exact_json
from registry.models import Key
from registry.version import changing_registry
from routing.calls.models import Call
from tests.support import cast
from tests.support.cast import ORDER, REFUND
from tests.support.http_service import RESET, Answer, run_http_service
from tests.support.programs import free_port

AMOUNT = Decimal("12345678901234567.10")
scalars = st.none() | st.booleans() | st.integers() | st.decimals(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5)


@pytest.fixture
def proxy(gateway, monkeypatch):
    """Stands before the gateway. `passing(then)` hands a request on, and answers with `then` if that is given."""
    monkeypatch.setattr(client_gateway, "FIRST_PAUSE_SECONDS", 0.001)

    def passing(then=None):
        def hand_on(request):
            login = {"Authorization": request.headers["Authorization"]}
            reply = upstream.request(request.method, request.target, content=request.body, headers=login)
            return then or Answer(body=reply.content, status=reply.status_code)

        return hand_on

    with run_http_service() as service, httpx.Client(base_url=gateway.url, timeout=60, verify=False) as upstream:
        service.passing = passing
        service.on("*", "*", passing())
        yield service


@settings(max_examples=40)
@given(values)
def test_the_gateway_reads_what_the_client_writes(value):
    assert exact_json.loads(exact.dumps(value)) == value == exact.loads(exact_json.dumps(value))


@pytest.mark.parametrize("value", [float("nan"), Decimal("Infinity"), {1: 2}, b"bytes"])
def test_what_json_cannot_hold_is_refused(value):
    with pytest.raises((TypeError, ValueError), match="JSON"):
        exact.dumps([value])


def test_values_are_exact_both_ways(connect, shop):
    shop.on("POST", "/refunds", Answer(json={"id": 9007199254740995, "amount": AMOUNT}))
    outcome = connect().call("refund_order", {"order_id": date(2030, 1, 2), "amount": AMOUNT})
    assert outcome.result == {"id": 9007199254740995, "amount": AMOUNT}
    assert shop.requests[0].json() == {"order_id": "2030-01-02", "amount": AMOUNT}


def test_a_refused_call_has_no_result(gateway, reach, shop):
    outcome = Reach(gateway.url, cast.agent_key("stranger")).call("refund_order", REFUND)
    assert (outcome.ok, outcome.finished, outcome.status, reach.wait(outcome)) == (False, True, "denied", outcome)
    with pytest.raises(CallFailed, match="not_granted"):
        _ = outcome.result
    with pytest.raises(CallFailed, match=r"invalid_params.*amount"):
        _ = reach.call("refund_order", ORDER).result
    assert reach.call("refund_order", REFUND, dry_run=True).status == "shadowed"
    with pytest.raises(Refused, match="unauthenticated"):
        Reach(gateway.url, "no-such-key").tools()
    assert shop.requests == []


def test_a_lost_reply_is_asked_for_again_and_the_write_happens_once(connect, proxy, shop):
    proxy.on(
        "POST", "/v1/call", proxy.passing(RESET), proxy.passing(Answer(status=502, body="<html>")), proxy.passing()
    )
    assert connect(proxy.url).call("refund_order", REFUND).ok
    assert (len(proxy.requests), len({request.body for request in proxy.requests}), len(shop.requests)) == (3, 1, 1)


def test_with_every_reply_lost_the_request_id_finds_the_outcome(reach, key, proxy, shop):
    proxy.on("POST", "/v1/call", proxy.passing(RESET))
    with pytest.raises(Unreachable) as lost:
        Reach(proxy.url, key, retries=1).call("refund_order", REFUND)
    assert (lost.value.outcome.status, len(proxy.requests)) == ("unknown", 2)
    assert reach.call("refund_order", REFUND, request_id=lost.value.outcome.request_id).ok
    assert len(shop.requests) == 1


def test_a_model_whose_reply_was_lost_is_told_not_to_write_again(reach, key, proxy, shop):
    proxy.on("POST", "/v1/call", proxy.passing(RESET))
    asked = {"id": "c", "function": {"name": "refund_order", "arguments": exact.dumps(REFUND)}}
    told = exact.loads(Reach(proxy.url, key, retries=0).answer([asked])[0]["content"])
    assert told["status"] == "unknown" and "do not call it again" in told["error"]["hint"]
    assert reach.call("refund_order", REFUND, request_id=told["request_id"]).ok and len(shop.requests) == 1


def test_json_from_something_in_between_is_not_taken_for_an_outcome(key, proxy, shop):
    proxy.on("POST", "/v1/call", proxy.passing(Answer(json={"status": "success"})))
    with pytest.raises(Unreachable, match="not as Agent-Reach does") as lost:
        Reach(proxy.url, key).call("refund_order", REFUND)
    assert (lost.value.outcome.status, len(shop.requests)) == ("unknown", 1)


def test_a_refusal_after_a_lost_reply_does_not_claim_that_nothing_happened(key, proxy, shop):
    def revoke_and_pass(request):
        with changing_registry():
            Key.objects.all().delete()
        return proxy.passing()(request)

    proxy.on("POST", "/v1/call", proxy.passing(RESET), revoke_and_pass)
    outcome = Reach(proxy.url, key).call("refund_order", REFUND)
    assert (outcome.error["code"], outcome.error["side_effect"]) == ("unauthenticated", "unknown")
    assert len(shop.requests) == 1


def test_a_gateway_that_is_down_or_is_none_was_sent_nothing(key, proxy):
    proxy.on("*", "*", Answer(status=307, headers={"Location": f"{proxy.url}/elsewhere"}))
    for url in (f"http://127.0.0.1:{free_port()}", proxy.url):
        with pytest.raises(Unreachable) as down:
            Reach(url, key).call("refund_order", REFUND)
        assert (down.value.outcome.status, key in repr(down.value)) == ("failed", False)
    assert len(proxy.requests) == 1


def test_a_call_that_ended_unknown_is_not_repeated(key, proxy, shop):
    shop.on("POST", "/refunds", Answer(status=503))
    assert Reach(proxy.url, key).call("refund_order", REFUND).status == "unknown"
    assert (len(proxy.requests), len(shop.requests)) == (1, 1)


def test_a_short_rate_limit_is_waited_out_and_a_long_one_is_returned(reach):
    limits = {"query_order": 4, "refund_order": Decimal("0.01")}
    tools = [cast.query_order(), cast.refund_order()]
    cast.configure(
        capabilities=[each | {"rate_limit": {"capacity": 1, "refill_per_sec": limits[each["name"]]}} for each in tools]
    )
    assert [reach.call("query_order", ORDER).ok for _ in range(2)] == [True, True]
    assert reach.call("refund_order", REFUND).ok
    assert reach.call("refund_order", REFUND).error["code"] == "rate_limited"


def test_waiting_for_approval(connect, approver, shop):
    cast.configure(capabilities=[cast.refund_order(requires_approval=True)])
    reach, person = connect(), approver()
    pending = reach.call("refund_order", REFUND, wait=0.05)
    assert (pending.status, reach.wait(pending.task_id, 0).finished, shop.requests) == ("awaiting_approval", False, [])
    threading.Timer(0.1, person.decide, [pending.envelope]).start()
    assert reach.call("refund_order", REFUND, request_id=pending.request_id, wait=30).result == {"ok": True}
    with pytest.raises(Refused, match="too_late_to_cancel"):
        reach.cancel(pending)
    assert reach.cancel(reach.call("refund_order", REFUND)).status == "cancelled"
    assert len(shop.requests) == 1


def test_losing_sight_of_a_call_does_not_read_as_its_failure(key, proxy):
    cast.configure(capabilities=[cast.refund_order(requires_approval=True)])
    proxy.on("GET", "/v1/tasks/*", RESET)
    with pytest.raises(Unreachable) as lost:
        Reach(proxy.url, key).call("refund_order", REFUND, wait=30)
    assert (lost.value.outcome.status, lost.value.outcome.task_id) == ("unknown", Call.objects.get().task_id)


def test_a_background_call_is_waited_for(reach):
    started = reach.call("query_order", ORDER, background=True)
    assert (started.finished, reach.wait(started).result) == (False, {"ok": True})


def test_a_result_that_was_cut_is_joined_for_programs_and_stays_cut_for_models(reach, shop):
    cast.configure(capabilities=[cast.query_order(max_output_size=300)])
    long_text, rows = "Zoë 上海 😀 " * 40, [{"id": number, "amount": AMOUNT} for number in range(20)]
    wide = {f"field-{number}": number for number in range(50)}
    for whole in (rows, long_text, wide, {"rows": rows, "notes": [[long_text, None], {"deep": [wide]}], "end": []}):
        shop.on("GET", "/orders/*", Answer(json=whole))
        outcome = reach.call("query_order", ORDER)
        shown = exact.loads(outcome.for_model())
        assert (outcome.result, shown["truncated"], len(exact.dumps(shown["result"])) <= 300) == (whole, True, True)


def test_context_goes_with_calls_and_tokens(gateway, reach):
    clerk = reach.with_context(user_id="clerk-7", trace_id="ticket-1").with_context(purpose="enquiry")
    assert clerk.call("query_order", ORDER).envelope["trace_id"] == "ticket-1"
    narrowed = Reach(gateway.url, clerk.token(["query_order"]))
    assert [tool["name"] for tool in narrowed.tools()] == ["query_order"]
    assert narrowed.with_context(user_id="other").call("query_order", ORDER).error["code"] == "outside_token"
    assert narrowed.with_context(user_id="clerk-7", purpose="enquiry").call("query_order", ORDER).ok
    assert reach.gateway.context == {}


def test_finding_tools(connect, shop):
    cast.configure(capabilities=[cast.query_order(tags=["orders"], examples=["Where is my order?"])])
    reach = connect()
    assert [tool["function"]["name"] for tool in reach.tools("openai", tags=["orders"])] == ["query_order"]
    assert [tool["name"] for tool in reach.search("pay money back", "anthropic", limit=1)] == ["refund_order"]
    assert "Never invent" in reach.prompt()
    assert reach.route("Where is my order?")["choice"] == "query_order"
    assert reach.ask("Where is my order?", ORDER).result == {"ok": True}


@pytest.mark.parametrize(
    ("url", "key", "named"),
    [("", "k", "REACH_URL"), ("host:8900", "k", "REACH_URL"), ("http://h", "a\nb", "REACH_KEY")],
)
def test_a_bad_url_or_key_is_named(url, key, named):
    with pytest.raises(ValueError, match=named):
        Reach(url, key)
