"""Steps that an agent composes itself."""

from unittest.mock import patch

import pytest

from audit.models import Entry
from registry.snapshot import current_snapshot
from routing.calls import gate
from routing.calls.duplicates import Guard
from routing.calls.errors import Refusal
from routing.calls.gate.authentication import authenticate
from routing.calls.models import Call
from routing.calls.request import CallRequest
from tests.support import cast
from tests.support.api import Api
from tests.support.flows import bodies, sent, statuses, step, tool, undo, waited_for
from tests.support.http_service import RESET, Answer
from tests.support.programs import wait_until


def plan(api, *steps, **fields):
    return api.post("/v1/plans", {"steps": list(steps), **fields})


def test_a_plan_runs_once_under_the_same_rules(support, shop, approver):
    steps = step("pay", params={"n": "${input.n}"}), step("held", params={"n": "${pay.n}"})

    reply = plan(support, *steps, input={"n": "${pay}"}, request_id="r", result="${held.n}")

    assert reply.outcome == (202, "awaiting_approval", None)
    assert plan(support, *steps, input={"n": "${pay}"}, result="${held.n}").outcome[2] == "duplicate_write"
    assert plan(support, *steps, request_id="r").outcome[2] == "request_id_conflict"
    approver().decide(waited_for(reply))
    assert support.finished(reply)["result"] == "${pay}"
    assert plan(support, *steps, input={"n": "${pay}"}, request_id="r", result="${held.n}")["result"] == "${pay}"
    assert bodies(shop, "pay") == bodies(shop, "held") == [{"n": "${pay}"}]


def test_a_bad_or_ungranted_plan_reaches_nothing(support, stranger, shop):
    cast.configure(grants=[cast.grant(resource="shop/undo", effect="deny")])
    for steps, status, said in (
        ([], 400, "steps"),
        ([step("pay", colour="red")], 400, "colour"),
        ([step(f"s{n}", "pay") for n in range(101)], 400, "100"),
        ([step("pay", needs=["ship"]), step("ship", needs=["pay"])], 422, "waits for itself"),
        ([step("pay"), step("a", "shipp")], 422, "step a: there is no capability named 'shipp'; did you mean 'ship'"),
        ([step("pay"), step("a", "query_order")], 422, "step a: query_order requires 'order_id'"),
        ([step("pay", for_each=[1, 2], max_items=1)], 422, "step pay: has more items than max_items"),
        ([step("pay", when="[1].all(x, true)")], 422, "step pay: a plan's condition cannot use all"),
        ([step("pay", when="[1].all // so\n(x, true)")], 422, "step pay"),
        ([step("pay", compensate=undo())], 403, "undoing step pay"),
        ([step("pay"), step("undo", optional=True)], 403, "step undo"),
    ):
        reply = plan(support, *steps)
        assert (reply.http, reply["task_id"]) == (status, None) and said in reply["error"]["message"], reply
    assert "did you mean" not in plan(stranger, step("shipp")).text
    assert "order_id" not in plan(stranger, step("query_order")).text
    doubling = step("pay", when="size(input.a + input.a + input.a) > 0")
    assert plan(support, doubling, input={"a": "x" * 400_000}).outcome == (200, "failed", "too_large")
    assert sent(shop) == []


def test_a_plan_is_no_way_round_the_duplicate_guard(support, shop):
    shop.on("POST", "/pay", RESET, Answer(json={}))
    assert support.call("pay")["status"] == "unknown"

    assert plan(support, step("pay", on_error=undo("ship"))).outcome == (200, "failed", "duplicate_write")
    assert plan(support, step("pay"), allow_duplicate=True)["status"] == "success"
    assert plan(support, step("reserve", for_each=[1, 2]))["status"] == "success"
    assert sent(shop) == ["pay", "pay", "reserve", "reserve"]


def unheard_plan(support, *steps):
    accepted = plan(support, *steps, **{"async": True})
    wait_until(Call.objects.filter(pk=accepted["task_id"], finished_at__isnull=False).exists)
    return accepted


def test_the_writes_of_a_plan_are_guarded_until_its_outcome_is_fetched(support, shop):
    first = unheard_plan(support, step("pay"))

    assert plan(support, step("reworded", "pay")).outcome == (200, "failed", "duplicate_write")
    assert (support.call("pay").outcome[2], sent(shop)) == ("duplicate_write", ["pay"])

    support.task(first)
    assert [plan(support, step(name, "pay"))["status"] for name in "abc"] == ["success"] * 3


def test_the_finished_writes_of_a_plan_are_guarded_while_it_waits(support, shop):
    plan(support, step("pay"), step("held", needs=["pay"]))

    assert (support.call("pay").outcome[2], sent(shop)) == ("duplicate_write", ["pay"])


def test_a_plan_that_fails_unheard_guards_only_the_writes_that_stand(support, shop):
    shop.on("POST", "/ship", Answer(status=422))
    first = unheard_plan(
        support, step("reserve", compensate=undo()), step("pay", needs=["reserve"]), step("ship", needs=["pay"])
    )

    assert [support.call(name)["status"] for name in ("reserve", "undo", "pay")] == ["success", "success", "failed"]
    support.task(first)
    assert support.call("pay").outcome[2] == "duplicate_write"


def test_a_plan_may_at_once_make_a_write_whose_outcome_was_heard(support, shop):
    replies = [reply for _ in range(3) for reply in (support.call("pay"), plan(support, step("pay")))]

    assert [reply["status"] for reply in replies] == ["success"] * 6


def test_a_plans_compensation_waits_for_the_identical_write(support, shop, approver):
    shop.on("POST", "/pay", RESET, Answer(json={}))
    shop.on("GET", "/peek", Answer(status=400))
    unknown = support.call("pay")

    reply = plan(support, step("look", compensate=undo("pay")), step("peek", needs=["look"]), **{"async": True})

    wait_until(Entry.objects.filter(code="duplicate_write").exists)
    assert (support.task(reply).http, sent(shop)) == (202, ["pay", "look", "peek"])
    approver().post(f"/v1/tasks/{unknown['task_id']}/resolution", {"applied": False})
    assert (statuses(support.finished(reply))["look"], sent(shop)[3:]) == ("compensated", ["pay"])


def test_the_unique_index_stops_a_plans_write_that_the_lookup_has_missed(support, shop, approver):
    """As on PostgreSQL, when the two are in transactions at the same time."""
    waiting = waited_for(plan(support, step("held")))
    caller = authenticate(current_snapshot(), support.key)

    with (
        patch.object(Guard, "_has_company", side_effect=[False, True]),
        pytest.raises(Refusal, match=waiting["task_id"]),
    ):
        gate.submit(current_snapshot(), caller, CallRequest("held", {}, {}))

    assert len(approver().queue()) == 1


def test_a_sensitive_value_written_into_a_plan_stays_out_of_the_history(support, shop):
    marked = {"type": "object", "properties": {"pin": {"type": "string", "x-sensitive": True}}}
    cast.configure(capabilities=[tool("pay", input_schema=marked)])
    pay, through_input = step("pay", params={"pin": "secret-1"}), step("pay", params={"pin": "${input.pin}"})

    assert plan(support, pay)["status"] == "success"
    assert (
        plan(support, through_input | {"params": {"pin": "${item}"}, "for_each": ["secret-2"]})["status"] == "success"
    )
    assert plan(support, pay, dry_run=True)["status"] == "shadowed"
    never_reached = step("pay", params={"pin": "${item.n}"}, for_each="${input.cards}", when="false")
    assert plan(support, never_reached, input={"cards": [{"n": "secret-4"}]})["status"] == "success"
    assert plan(support, pay, step("nothing")).http == 422
    assert plan(support, through_input, step("nothing"), input={"pin": "secret-3"}).http == 422

    assert "secret-" not in str([entry.summary for entry in Entry.objects.all()])


def test_a_token_runs_and_sees_only_plans_within_its_scope(gateway, support, shop):
    wide, narrow = (
        Api(gateway.url, support.post("/v1/tokens", {"user_id": "u1", "capabilities": names})["token"])
        for names in (["look", "peek"], ["peek"])
    )

    reply = plan(wide, step("look"), request_id="r")

    assert wide.task(reply)["result"] == support.task(reply)["result"] == {"look": {"ok": True}}
    assert plan(wide, step("look"), request_id="r")["task_id"] == reply["task_id"]
    assert narrow.task(reply).http == 404
    assert plan(narrow, step("look"), request_id="r").outcome == (403, "denied", "outside_token")
