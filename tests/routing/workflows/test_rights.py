"""A workflow is a call like any other."""

import time
from contextlib import suppress
from datetime import timedelta
from unittest.mock import patch

import pytest
from django.db import connection, transaction
from django.utils import timezone

from audit.models import Delivery, Entry
from reach_base import exact_json
from reach_base.problems import InvalidInput
from registry import pauses
from registry.models import Grant, Pause
from routing.calls.models import Call
from routing.calls.retention.erasure import erase_user
from routing.calls.retention.pruning import apply_retention
from routing.calls.transitions import Superseded
from routing.workflows.engine import Turn
from tests.support import cast
from tests.support.flows import bodies, define, sent, statuses, step, tool, undo, waited_for, workflow
from tests.support.http_service import Answer
from tests.support.mcp import Mcp
from tests.support.programs import wait_until
from tests.support.receivers import SECRET
from tests.support.sockets import open_socket

RESERVE_THEN_ASK = [step("reserve", compensate=undo()), step("held", needs=["reserve"], on_error=undo("pay"))]


def test_a_step_waits_for_approval_on_no_ones_clock_and_the_run_keeps_its_definition(support, shop, approver):
    cast.configure(workflows=[workflow(step("ship", params={"v": 1}), name="inner")])
    define(step("held"), step("inner", needs=["held"]), timeout_ms=1000)
    reply = support.call("flow")
    assert (reply.outcome, sent(shop)) == ((202, "awaiting_approval", None), [])

    cast.configure(workflows=[workflow(step("pay")), workflow(step("ship", params={"v": 2}), name="inner")])
    time.sleep(1)
    approver().decide(waited_for(reply))

    assert support.finished(reply)["status"] == "success"
    assert (sent(shop), bodies(shop, "ship")) == (["held", "ship"], [{"v": 1}])


def test_revoking_the_workflow_stops_a_step_that_was_waiting(support, shop, approver):
    define(*RESERVE_THEN_ASK)
    reply = support.call("flow")

    cast.configure(delete=Grant.objects.filter(resource="workflow/*"))
    approver().decide(waited_for(reply))

    assert (support.finished(reply).outcome, sent(shop)) == ((200, "failed", "workflow_withdrawn"), ["reserve", "undo"])


def test_a_repeated_request_id_runs_once_and_rehearsals_send_nothing(support, shop, in_parallel):
    define(step("pay"), step("again", "pay"))
    assert support.call("flow", dry_run=True)["status"] == "shadowed"

    replies = list(in_parallel.map(lambda _: support.call("flow", request_id="r"), range(4)))

    assert len({reply["task_id"] for reply in replies}) == 1
    assert support.finished(replies[0])["status"] == "success"
    define(step("pay"), state="shadow")
    assert (support.call("flow")["status"], sent(shop)) == ("shadowed", ["pay", "pay"])


def test_it_is_found_and_called_through_every_entrance_but_never_by_asking(gateway, support, shop, approver):
    define(step("look"), step("held", needs=["look"]), description="Settle an insurance claim.")
    assert support.get("/v1/tools", q="settle my insurance claim")["tools"][0]["name"] == "flow"
    assert support.post("/v1/ask", {"query": "settle an insurance claim"})["task_id"] is None and sent(shop) == []

    over_mcp = Mcp(gateway.url, support.key).call("flow", {"n": 1})
    assert over_mcp["status"] == "awaiting_approval" and "Some steps" in over_mcp["hint"]
    with open_socket(gateway.url, support.key) as socket:
        first = socket.call("flow", {"n": 2})
        assert first.outcome == (202, "awaiting_approval", None)
        approver().decide(waited_for(first))
        assert statuses(socket.finished(first)) == {"look": "success", "held": "success"}


def test_a_callback_is_posted_for_the_run_and_for_none_of_its_steps(support, shop):
    url = f"{shop.url}/callback"
    cast.configure(agents=[{"name": "support", "callback_urls": [url], "callback_secret": SECRET}])
    define(step("look"), step("pay", needs=["look"]), result="${look}")

    reply = support.call("flow", background=True, callback_url=url)

    (event,) = wait_until(lambda: bodies(shop, "callback"))
    assert (event["data"]["task_id"], event["data"]["result"]) == (reply["task_id"], {"ok": True})
    assert Delivery.objects.count() == 1


def test_a_pause_of_writes_holds_a_run_under_way_and_lets_one_that_only_reads_go(support, shop, held):
    shop.on("GET", "/look", held)
    cast.configure(workflows=[workflow(step("peek"), name="reading")])
    define(step("look"), step("pay", needs=["look"]))
    reply = support.call("flow", background=True)
    held.wait_for()

    pauses.pause(cast.HOST, Pause.Scope.WRITES)
    held.release()

    wait_until(Call.objects.filter(capability="pay").exists)
    assert support.call("flow", {"n": 2}).outcome == (503, "failed", "paused")
    assert (support.call("reading")["status"], sent(shop)) == ("success", ["look", "peek"])
    pauses.resume(cast.HOST, Pause.Scope.WRITES)
    assert support.finished(reply)["status"] == "success"


def test_turns_that_race_make_each_step_once(support, shop, approver, in_parallel):
    define(step("held"), step("pay", params={"n": "${item}"}, for_each=[1, 2, 3], needs=["held"]))
    reply = support.call("flow")
    run = Call.objects.filter(pk=reply["task_id"])

    def take_turns(_):
        """As other processes would, sharing no lock with the server or each other."""
        while row := run.filter(finished_at=None).first():
            with suppress(Superseded):
                Turn(row).take()
            time.sleep(0.002)
        connection.close()

    def leave_to_sweeper(task_id):
        """The embedded broker is in the server's memory."""
        with transaction.atomic():
            Call.objects.filter(pk=task_id, status="queued").update(due_at=timezone.now())
        return True

    with patch("routing.calls.broker.enqueue", leave_to_sweeper):
        rivals = in_parallel.map(take_turns, range(3))
        approver().decide(waited_for(reply))
        list(rivals)

    assert support.task(reply)["status"] == "success"
    assert sorted(body["n"] for body in bodies(shop, "pay")) == [1, 2, 3]
    assert Entry.objects.filter(kind="call", capability="flow").count() == 1


def test_a_value_that_is_sensitive_anywhere_in_a_run_is_nowhere_in_clear(support, shop):
    def marked(name):
        return {"type": "object", "additionalProperties": True, "properties": {name: {"x-sensitive": True}}}

    shop.on("GET", "/look", Answer(json={"payee": "from-the-reply"}))
    define(
        step("look"),
        step("pay", params={"a": "${look.payee}", "b": "${input.pin}"}),
        step("ship", params={"door": "${input.gate}"}, needs=["pay"]),
        tools=[tool("look", "GET", output_schema=marked("payee")), tool("ship", input_schema=marked("door"))],
        input_schema=marked("pin"),
        result="${pay}",
    )

    reply = support.call("flow", {"pin": "from-the-input", "gate": "from-the-step"})

    assert reply["result"] == {"a": "from-the-reply", "b": "from-the-input"}
    assert "from-the" not in exact_json.dumps_text([entry.summary for entry in Entry.objects.all()])
    stored = (
        bytes(value) if isinstance(value, memoryview) else value for row in Call.objects.values_list() for value in row
    )
    assert "from-the" not in repr(list(stored))


def test_a_run_keeps_its_steps_from_retention_and_is_erased_with_its_user(support, shop, approver):
    define(step("look"), step("held", needs=["look"]), result="${look}")
    reply = support.call("flow", context={"user_id": "u1"})
    long_ago = timezone.now() - timedelta(days=20)
    Call.objects.filter(capability="look").update(created_at=long_ago, finished_at=long_ago)

    assert apply_retention("test").reads == 0
    with pytest.raises(InvalidInput, match="must first end"):
        erase_user(cast.HOST, "u1")
    approver().decide(waited_for(reply))

    assert support.finished(reply)["result"] == {"ok": True}
    assert apply_retention("test").reads == 1
    assert (erase_user(cast.HOST, "u1").calls, Call.objects.count()) == (2, 0)
