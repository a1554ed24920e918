"""When a workflow's steps run."""

from tests.support import cast
from tests.support.flows import define, sent, statuses, step, tool, undo, workflow
from tests.support.http_service import Answer
from tests.support.programs import wait_until


def test_a_slow_branch_delays_only_what_depends_on_it(support, shop, held):
    shop.on("GET", "/look", held)
    define(step("look"), step("peek"), step("reserve", needs=["peek"]), step("ship", needs=["look", "reserve"]))

    reply = support.call("flow", background=True)

    expected = {"look": "running", "peek": "success", "reserve": "success", "ship": "pending"}
    wait_until(lambda: "steps" in (now := support.task(reply))["meta"] and statuses(now) == expected)
    assert support.task(reply).outcome == (202, "running", None)
    held.release()
    assert support.finished(reply)["result"] == {"ship": {}}


def test_for_each_keeps_the_order_of_its_items_and_its_bound(support, shop):
    each = step("reserve", params={"n": "${item.n}"}, for_each="${input.lines}", when="item.n != 3", max_items=30)
    define(each, result="${reserve}")
    lines = [{"n": n} for n in range(31)]

    assert support.call("flow", {"lines": lines}).outcome == (200, "failed", "too_many_items")
    assert support.call("flow", {"lines": "abc"}).outcome == (200, "failed", "missing_value")
    assert support.call("flow", {"lines": []})["result"] == sent(shop) == []
    assert support.call("flow", {"lines": lines[:30]})["result"] == lines[:3] + lines[4:30]


def test_one_budget_is_handed_down_and_never_cuts_a_write_short(support, shop, held):
    shop.on("GET", "/look", held)
    define(step("reserve", compensate=undo()), step("look", needs=["reserve"]), timeout_ms=1000)
    reply = support.finished(support.call("flow"))
    assert (reply.outcome, reply["error"]["step"], sent(shop)[-1]) == ((200, "failed", "timeout"), "look", "undo")

    shop.on("POST", "/pay", Answer(json={}, delay=0.1))
    define(step("pay"), step("ship", needs=["pay"]))
    reply = support.finished(support.call("flow", timeout_ms=50))
    assert (statuses(reply), reply["error"]["not_undone"]) == ({"pay": "success", "ship": "failed"}, ["pay"])


def test_steps_wait_out_a_rate_limit(support, shop):
    limited = tool("pay", rate_limit={"capacity": 2, "refill_per_sec": 5})
    define(step("pay", params={"n": "${item}"}, for_each=[1, 2, 3]), tools=[limited], result="${pay}")

    assert support.finished(support.call("flow"))["result"] == [{"n": 1}, {"n": 2}, {"n": 3}]


def test_a_workflow_is_a_step_of_another(support, shop):
    inner = workflow(step("pay", params={"n": "${input.n}"}), name="inner", result="${pay.n}")
    cast.configure(workflows=[inner])
    define(step("each", "inner", {"n": "${item}"}, for_each=[1, 2]), result="${each}")

    assert support.call("flow")["result"] == [1, 2]
