"""A workflow gives no rights of its own. Neither store nor broker bears on it."""

import pytest

from audit.models import Entry
from tests.support import cast
from tests.support.api import Api
from tests.support.flows import define, sent, step, stock_shop, tool, undo, waited_for

RESERVE_THEN_ASK = [step("reserve", compensate=undo()), step("held", needs=["reserve"], on_error=undo("pay"))]


@pytest.fixture
def shop(shop):
    stock_shop(shop)
    return shop


def token(gateway, support, *capabilities):
    minted = support.post("/v1/tokens", {"user_id": "u1", "capabilities": list(capabilities)})
    return Api(gateway.url, minted["token"])


@pytest.mark.parametrize("resource", ["workflow/flow", "shop/pay", "shop/undo"])
def test_nothing_starts_without_the_grants_to_finish_and_to_undo(support, shop, resource):
    define(step("reserve", compensate=undo()), step("pay", needs=["reserve"]))
    assert "flow" in support.tool_names()

    cast.configure(grants=[cast.grant(resource=resource, effect="deny")])

    assert support.call("flow").outcome == (403, "denied", "not_granted")
    assert "flow" not in support.tool_names() and sent(shop) == []


def test_each_step_is_judged_and_recorded_as_the_caller(support, shop):
    define(step("look"), step("pay", params={"amount": "${input.amount}"}, needs=["look"], on_error=undo("ship")))
    cast.configure(rules=[{"name": "cap", "capability": "pay", "when": "params.amount > 5", "effect": "deny"}])

    reply = support.call("flow", {"amount": 6}, context={"user_id": "u1"}, trace_id="t")

    assert (reply.outcome, sent(shop)) == ((200, "failed", "denied_by_rule"), ["look"])
    recorded = Entry.objects.filter(trace_id="t", agent="support", user="u1").values_list("capability", "status")
    assert sorted(recorded) == [("flow", "failed"), ("look", "success"), ("pay", "denied")]


def test_a_token_must_cover_the_steps_too(gateway, support, shop):
    define(step("look"), step("pay", when="input.pay"))

    narrow, wider = token(gateway, support, "flow"), token(gateway, support, "flow", "look")

    assert (narrow.call("flow").outcome, narrow.tool_names()) == ((403, "denied", "outside_token"), [])
    assert wider.call("flow", {"pay": True}).outcome == (200, "failed", "outside_token")
    assert "pay" not in sent(shop)


def test_a_rejected_step_has_no_alternative_and_undoes_the_rest(support, shop, approver):
    define(*RESERVE_THEN_ASK)
    reply = support.call("flow")

    approver().decide(waited_for(reply), approve=False)

    assert (support.finished(reply).outcome, sent(shop)) == ((200, "failed", "rejected"), ["reserve", "undo"])


def test_an_approved_run_does_what_was_approved_or_nothing(support, shop, approver):
    define(step("pay"), requires_approval=True)
    first, second, person = support.call("flow", {"n": 1}), support.call("flow", {"n": 2}), approver()
    assert person.queue()[0]["routes"][0]["steps"] == [step("pay")]

    define(step("ship"), requires_approval=True)
    person.decide(first)
    assert support.finished(first)["status"] == "success"
    cast.configure(capabilities=[tool("elsewhere") | {"name": "pay"}])
    person.decide(second)

    assert (support.finished(second).outcome, sent(shop)) == ((200, "failed", "capability_changed"), ["pay"])
