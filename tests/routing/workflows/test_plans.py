"""Steps that an agent composes itself."""

from tests.support import cast
from tests.support.api import Api
from tests.support.flows import bodies, sent, step, undo, waited_for
from tests.support.http_service import RESET, Answer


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
