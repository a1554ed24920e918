"""A reply is limited in its values, in the memory that it shares with others, and in the time spent on it."""

import gzip
import threading
import time
from dataclasses import replace
from decimal import Decimal
from unittest.mock import ANY

import pytest

from reach_base import exact_json
from reach_base.deadline import NEVER
from reach_base.reply_limits import limits, reserve_memory
from registry.adapters.base import Reply
from registry.adapters.http import outcomes as http_outcomes
from registry.adapters.http.adapter import HttpAdapter
from registry.snapshot import current_snapshot
from routing.calls import paging, selections
from routing.calls.errors import LEFT_OUT
from routing.calls.execution import outcomes
from routing.calls.gate.authentication import authenticate
from tests.support.cast import ORDER, REFUND, agent_key, configure, query_order, refund_order
from tests.support.gate_calls import calling
from tests.support.http_service import Answer
from tests.support.programs import wait_until
from tests.support.sockets import PATIENCE

JSON = {"Content-Type": "application/json"}


@pytest.fixture
def call(shop):
    with calling({}) as through_the_gate:
        yield through_the_gate


def outcome(reply):
    error = reply["error"] or {}
    return reply["status"], error.get("code"), error.get("side_effect")


def numbers(count):
    body = gzip.compress(b"[" + b",".join([b"1.5"] * count) + b"]", 1)
    return Answer(body=body, headers=JSON | {"Content-Encoding": "gzip"})


@pytest.fixture
def never_built(monkeypatch):
    loads = exact_json.loads

    def small_only(data, **options):
        assert len(data) < 1_000_000, "the reply was built"
        return loads(data, **options)

    monkeypatch.setattr(exact_json, "loads", small_only)


def test_four_million_numbers_are_refused_before_they_are_built(call, shop, never_built):
    shop.on("GET", "/orders/*", numbers(4_000_000))

    reply = call("query_order", **ORDER)

    assert outcome(reply) == ("failed", "reply_too_large", "none")
    assert "more than 1,000,000 values" in reply["error"]["message"]
    assert len(shop.requests) == 1


def test_a_write_whose_reply_has_too_many_values_is_not_said_to_have_done_nothing(call, shop, never_built):
    shop.on("POST", "/refunds", numbers(1_000_001))

    reply = call("refund_order", **REFUND)

    assert outcome(reply) == ("unknown", "reply_too_large", "unknown")


def test_commas_inside_a_text_are_not_values(call, shop):
    shop.on("GET", "/orders/*", Answer(body=b'{"csv": "' + b"1," * 1_100_000 + b'"}', headers=JSON))

    assert call("query_order", **ORDER)["result"]["csv"].startswith("1,1,")


def late(monkeypatch, owner, name, seconds):
    """Makes a stage begin only when a deadline of this length has passed."""
    stage = getattr(owner, name)

    def delayed(*arguments, **options):
        time.sleep(seconds)
        monkeypatch.setattr(owner, name, stage)
        return stage(*arguments, **options)

    monkeypatch.setattr(owner, name, delayed)


@pytest.mark.parametrize(
    ("name", "params", "status", "side_effect"),
    [("query_order", ORDER, "failed", "none"), ("refund_order", REFUND, "unknown", "unknown")],
)
def test_parsing_stops_at_the_deadline(call, shop, monkeypatch, name, params, status, side_effect):
    configure(capabilities=[query_order(timeout_ms=1000), refund_order(timeout_ms=1000)])
    shop.on("GET", "/orders/*", numbers(50_000))
    shop.on("POST", "/refunds", numbers(50_000))
    late(monkeypatch, http_outcomes, "_text", 1)

    reply = call(name, **params)

    assert outcome(reply) == (status, "timeout", side_effect)
    assert len(shop.requests) == 1


@pytest.mark.parametrize(
    ("name", "params", "side_effect"), [("query_order", ORDER, "none"), ("refund_order", REFUND, "applied")]
)
def test_shaping_stops_at_the_deadline_and_a_write_is_known_to_stand(
    call, shop, monkeypatch, name, params, side_effect
):
    configure(capabilities=[query_order(timeout_ms=1000), refund_order(timeout_ms=1000)])
    shop.on("GET", "/orders/*", numbers(50_000))
    shop.on("POST", "/refunds", numbers(50_000))
    late(monkeypatch, outcomes, "shape", 1)

    reply = call(name, **params)

    assert outcome(reply) == (
        "failed",
        "timeout",
        side_effect,
    )
    assert len(shop.requests) == 1


def test_an_ordinary_reply_that_came_in_time_is_used_even_after_the_deadline(call, shop, monkeypatch):
    configure(capabilities=[refund_order(timeout_ms=1000)])
    shop.on("POST", "/refunds", numbers(100))
    late(monkeypatch, outcomes, "shape", 1)

    assert call("refund_order", **REFUND)["result"] == [Decimal("1.5")] * 100


def test_a_recursive_filter_is_checked_both_as_parameter_and_as_result(support, shop):
    forms = [
        {"type": "object", "properties": {"args": {"items": {"$ref": "#/$defs/F"}}, "op": {"const": op}}}
        for op in ("and", "or", "not", "eq")
    ]
    schema = {"type": "object", "properties": {"filter": {"$ref": "#/$defs/F"}}, "$defs": {"F": {"oneOf": forms}}}
    configure(capabilities=[refund_order(input_schema=schema, output_schema=schema)])
    shop.on("POST", "/refunds", lambda request: Answer(body=request.body, headers=JSON))
    good, bad = {"op": "eq"}, {"op": "like"}
    for _ in range(20):
        good, bad = ({"args": [inner], "op": "and"} for inner in (good, bad))

    refused, accepted = (support.call("refund_order", {"filter": each}) for each in (bad, good))

    assert refused["error"]["fields"] == [
        {"field": f"filter{'.args[0]' * 20}.op", "message": 'must be one of "and", "or", "not", "eq"'}
    ]
    assert accepted["result"] == {"filter": good}


def test_large_replies_take_turns_in_memory_and_small_ones_do_not_wait(call, shop, monkeypatch, in_parallel):
    monkeypatch.setattr(limits, "memory_bytes", 2_000_000)
    shop.on("GET", "/orders/*", lambda request: numbers(1 if request.target.endswith("small") else 10_000))
    shape, being_shaped, most_at_once, go_on = outcomes.shape, [], [], threading.Event()

    def held_shape(reply, *others):
        if len(reply.value) > 1:
            being_shaped.append(reply)
            go_on.wait(PATIENCE)
            most_at_once.append(len(being_shaped))
            being_shaped.pop()
        return shape(reply, *others)

    monkeypatch.setattr(outcomes, "shape", held_shape)
    large = [in_parallel.submit(call, "query_order", order_id=f"A{number}") for number in range(3)]
    wait_until(lambda: being_shaped and len(shop.requests) == 3)
    small = call("query_order", order_id="small")
    go_on.set()

    assert [reply["status"] for reply in (small, *(each.result() for each in large))] == ["success"] * 4
    assert most_at_once == [1, 1, 1]


def test_a_refusal_whose_huge_body_comes_too_late_to_be_masked_is_still_a_refusal(call, shop, monkeypatch):
    configure(capabilities=[refund_order(timeout_ms=1000)])
    shop.on("POST", "/refunds", replace(numbers(50_000), status=422))
    late(monkeypatch, outcomes, "service_failure", 1)

    reply = call("refund_order", **REFUND)

    assert outcome(reply) == ("failed", "service_refused", "none")
    assert reply["error"]["upstream"] == {"status": 422, "body": LEFT_OUT, "truncated": False, "content_type": ANY}


def test_pages_are_read_only_until_their_values_reach_the_limit(call, shop, monkeypatch):
    monkeypatch.setattr(limits, "max_values", 250)
    endpoint = {"service": "shop", "path": "/orders", "pages": {"by": "link"}}
    configure(capabilities=[query_order(endpoint_config=endpoint, input_schema={"type": "object"})])
    pages = [
        Answer(body=str([page] * 100), headers=JSON | {"Link": f'</orders?page={page + 1}>; rel="next"'})
        for page in range(5)
    ]
    shop.on("GET", "/orders", *pages)

    reply = call("query_order")

    assert reply["result"] == [0] * 100 + [1] * 100
    assert "limit of 250 values" in reply["meta"]["omitted"][0]


def test_a_reply_that_its_driver_built_without_counting_is_held_to_the_limit(call, monkeypatch):
    monkeypatch.setattr(limits, "max_values", 100)
    monkeypatch.setattr(HttpAdapter, "execute", lambda *_: Reply([{"id": 1}] * 100))

    assert outcome(call("refund_order", **REFUND)) == ("unknown", "reply_too_large", "unknown")


def test_a_page_of_a_large_stored_result_waits_for_room_too(call, shop, monkeypatch, in_parallel):
    monkeypatch.setattr(limits, "memory_bytes", 2_000_000)
    monkeypatch.setattr(selections, "WAIT_SECONDS", 0)
    shop.on("GET", "/orders/*", numbers(20_000))
    first = call("query_order", **ORDER)
    key = agent_key("support")
    caller = authenticate(current_snapshot(), key)
    asked = (caller, first["task_id"], first["meta"]["next"].partition("cursor=")[2])

    with limits.share("stored results", NEVER):
        reserve_memory(2_000_000)
        refusal = in_parallel.submit(paging.result_page, *asked).exception()

    assert (refusal.status, refusal.failure.code) == (503, "overloaded")
    assert paging.result_page(*asked)["result"][0] == Decimal("1.5")
