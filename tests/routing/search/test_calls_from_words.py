"""From words to a call, through a real server that has no language model."""

from decimal import Decimal

import pytest

from registry.snapshot import current_snapshot
from routing.calls.models import Call
from routing.search.parameters import fill
from tests.support import cast
from tests.support.finding import catalogue, tool
from tests.support.http_service import Answer

PARCEL = catalogue()[0]


@pytest.fixture(autouse=True)
def _tools(shop):
    cast.configure(capabilities=catalogue())
    shop.on("*", "*", lambda request: Answer(json={"from": request.path}))


def ask(api, text, **more):
    return api.post("/v1/ask", {"query": text, **more})


@pytest.mark.parametrize("text", ["Track parcel TRK0042.", 'track parcel "TRK0042"', "track parcel 单号TRK0042到了"])
def test_a_read_is_filled_in_from_its_pattern_and_called(support, shop, text):
    reply = ask(support, text)
    assert (reply.outcome, reply["result"]) == ((200, "success", None), {"from": "/track_parcel"})
    assert reply["call"] == {"capability": "track_parcel", "params": {"parcel": "TRK0042"}}
    assert [request.query for request in shop.requests] == [{"parcel": ["TRK0042"]}]


def test_select_applies_to_a_read_and_goes_with_a_proposal(support, shop):
    cast.configure(capabilities=[cast.refund_order()])

    assert ask(support, "track parcel TRK0042", select="[").outcome == (400, "failed", "malformed_request")
    assert ask(support, "track parcel TRK0042", select="from")["result"] == "/track_parcel"
    proposed = ask(support, "refund_order", params=cast.REFUND, select="id")["proposed_call"]
    assert (proposed["select"], len(shop.requests)) == ("id", 1)


def test_a_repeated_request_id_does_not_call_again(support, shop):
    assert len({ask(support, "track parcel TRK0042", request_id="r-1")["task_id"] for _ in range(2)}) == 1
    assert len(shop.requests) == 1


@pytest.mark.parametrize("text", ["track parcel", "track parcel TRK0001 TRK0002", "track parcel TRK00421"])
def test_a_missing_or_doubtful_parameter_is_named_and_not_guessed(support, shop, text):
    reply = ask(support, text)
    assert reply.outcome == (200, "failed", "missing_params")
    assert ([each["field"] for each in reply["error"]["fields"]], shop.requests) == (["parcel"], [])
    assert ask(support, text, params={"parcel": "TRK7777"})["call"]["params"] == {"parcel": "TRK7777"}


def test_a_pattern_that_any_word_fits_fills_nothing(support):
    cast.configure(capabilities=[tool("lookup", "Lookup.", "code", properties={"code": {"pattern": r"^\w+$"}})])
    assert ask(support, "lookup").outcome == (200, "failed", "missing_params")


def test_a_write_is_proposed_with_exact_values_and_never_run(support, shop):
    trigger = {"pattern": r"refund (?P<amount>\S+) on (?P<order_id>\w+)"}
    cap = {"name": "cap", "capability": "refund_order", "when": "params.amount < 1", "effect": "deny"}
    cast.configure(capabilities=[cast.refund_order(triggers=[trigger], requires_approval=True)], rules=[cap])
    reply = ask(support, "Please refund 12345678901234567.10 on 0017")
    assert (reply.outcome, reply["task_id"]) == ((200, "proposed", None), None)
    assert reply["proposed_call"]["params"] == {"amount": Decimal("12345678901234567.10"), "order_id": "0017"}
    assert reply["meta"]["approval"]["reasons"]
    assert (ask(support, "refund 0.5 on A1").http, ask(support, "refund lots on A1").http) == (403, 422)
    assert not Call.objects.exists() and shop.requests == []
    assert support.post("/v1/call", reply["proposed_call"])["status"] == "awaiting_approval"


def test_a_proposal_keeps_its_user_and_trace_and_is_made_only_for_a_checked_write(support):
    cast.configure(capabilities=[cast.refund_order(requires_approval=True)])
    assert not any("proposed_call" in ask(support, text).text for text in ("refund_order", "track parcel"))
    known = {"params": {"order_id": "A1", "amount": 5}, "context": {"user_id": "u-1"}, "trace_id": "t-1"}
    support.post("/v1/call", ask(support, "refund_order", **known)["proposed_call"])
    assert list(Call.objects.values_list("user", "trace_id")) == [("u-1", "t-1")]


@pytest.mark.parametrize(
    ("pattern", "text", "value"),
    [
        ("^[0-9]+$", "lookup my last 3 orders", None),
        ("^[0-9]+$", "lookup order 17", "17"),
        ("^[0-9]+$", "lookup Order number: 17.", "17"),
        ("^[0-9]+$", "lookup order 17 or 18", None),
        ("^[0-9]{5}$", "lookup 10017", "10017"),
        ("^[A-Z0-9-]+$", "lookup, I want 3 of KETTLE-1", "KETTLE-1"),
        ("^[a-z]{2}$", "lookup it", None),
    ],
)
def test_a_count_or_a_small_word_is_not_taken_for_a_value(shop, pattern, text, value):
    cast.configure(capabilities=[tool("lookup", "Lookup.", properties={"order_id": {"pattern": pattern}})])
    assert fill(current_snapshot().capabilities["lookup"], text, {}, {}).get("order_id") == value


def test_a_trigger_that_catches_two_values_takes_neither(support, shop):
    cast.configure(capabilities=[tool("get_forecast", "Weather.", "city", triggers=[{"pattern": r"in (?P<city>\w+)"}])])
    assert ask(support, "not in Oslo but in Rome").outcome == (200, "failed", "missing_params")
    assert ask(support, "in Rome, yes in Rome")["call"]["params"] == {"city": "Rome"}


def test_what_a_trigger_overruled_does_not_stand_in(support, shop):
    cast.configure(capabilities=[tool("parcels", "Parcels.", triggers=[{"pattern": "WISMO"}], retries=0)])
    shop.on("GET", "/parcels", Answer(status=503, json={}))
    assert ask(support, "WISMO unpaid invoices")["status"] == "failed"
    assert [request.path for request in shop.requests] == ["/parcels"]


def test_nothing_is_called_when_no_tool_is_chosen(support, shop):
    cast.configure(capabilities=[tool(f"{side}_holidays", "Public holidays.") for side in ("north", "south")])
    assert ask(support, "sing a song").outcome == (200, "failed", "no_fit")
    unsure = ask(support, "public holidays")
    assert (unsure["error"]["code"], len(unsure["route"]["candidates"]), shop.requests) == ("ambiguous", 2, [])


def test_a_read_that_needs_approval_waits_for_it(support, shop):
    cast.configure(capabilities=[PARCEL | {"requires_approval": True}])
    assert (ask(support, "track parcel TRK0042").outcome, shop.requests) == ((202, "awaiting_approval", None), [])


def with_twin(shop, status=503, **changes):
    twin = PARCEL | {"name": "track_parcel_too", "endpoint_config": {"service": "shop", "path": "/twin"}}
    cast.configure(capabilities=[PARCEL | {"triggers": [{"keywords": ["parcel"]}], "retries": 0}, twin | changes])
    shop.on("GET", "/track_parcel", Answer(status=status, json={}))


def test_a_close_read_stands_in_for_one_that_fails_and_says_so(support, shop):
    with_twin(shop)
    reply = ask(support, "track parcel TRK0042")
    assert (reply["status"], reply["result"]) == ("success", {"from": "/twin"})
    assert (reply["meta"]["degraded"], reply["meta"]["tool_name"]) == (True, "track_parcel_too")
    assert ask(support, "track parcel TRK0042", fallback=False)["status"] == "failed"


@pytest.mark.parametrize(
    "case",
    [
        {"status": 404},
        {"action": "write"},
        {"requires_approval": True},
        {"state": "disabled"},
        {"input_schema": {"type": "object", "additionalProperties": True}},
        {"name": "other", "description": "Something else."},
    ],
    ids=["business refusal", "a write", "needs approval", "not usable", "takes no such parameter", "not close"],
)
def test_nothing_else_stands_in(support, shop, case):
    with_twin(shop, **case)
    reply = ask(support, "track parcel TRK0042")
    assert (reply["status"], reply["meta"]["tool_name"]) == ("failed", "track_parcel")
    assert [request.path for request in shop.requests] == ["/track_parcel"]
