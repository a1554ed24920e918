"""Calls that outlast their request: the outcome tool, and the tasks extension."""

import time
from contextlib import suppress
from decimal import Decimal

import httpx
import pytest

from registry.access.keys import revoke_key
from registry.models import Key
from routing.api.mcp.patience import LONG_WAIT_SECONDS, SHORT_WAIT_SECONDS
from tests.support.cast import HOST, ORDER, REFUND, configure, query_order, refund_order
from tests.support.http_service import Answer
from tests.support.mcp import HANDSHAKE, WITH_TASKS, Mcp


@pytest.fixture
def mcp(gateway, support):
    configure(capabilities=[refund_order(requires_approval=True)])
    return Mcp(gateway.url, support.key)


@pytest.fixture
def tasks(gateway, mcp):
    return Mcp(gateway.url, mcp.api.key, capabilities=WITH_TASKS)


def test_a_pending_result_says_what_to_do_and_a_repeat_is_pointed_to_it(mcp, approver, shop):
    result = mcp.result("refund_order", REFUND)
    pending = result["structuredContent"]
    assert not result["isError"] and "result" not in pending and "reach_get_outcome" in pending["hint"]
    repeat = mcp.call("refund_order", REFUND)["error"]
    assert repeat["task_id"] == pending["task_id"] and "reach_get_outcome" in repeat["hint"]
    assert mcp.outcome(pending, wait_seconds=0)["status"] == "awaiting_approval"
    approver().decide(pending, approve=False, reason="Too much")
    assert "Too much" in mcp.outcome(pending)["error"]["message"] and shop.requests == []


def test_a_slow_write_is_answered_as_running_and_goes_on(gateway, support, shop, held):
    configure(capabilities=[refund_order(timeout_ms=120_000)])
    shop.on("POST", "/refunds", held)
    mcp = Mcp(gateway.url, support.key)
    slow = mcp.call("reach_write_tool", {"name": "refund_order", "arguments": REFUND})
    assert slow["status"] in ("queued", "running") and "reach_get_outcome" in slow["hint"]
    held.wait_for()
    assert mcp.call("refund_order", REFUND)["error"]["task_id"] == slow["task_id"]
    held.release()
    assert mcp.outcome(slow)["result"] == {"ok": True} and len(held.arrivals) == 1


def test_a_client_that_hung_up_on_a_listed_read_is_answered_sooner_when_it_asks_again(gateway, support, shop, held):
    configure(capabilities=[query_order(timeout_ms=120_000)])
    shop.on("GET", "/orders/*", held)
    mcp = Mcp(gateway.url, support.key)
    # The first try is only hung up on. No other would be answered within the long wait either, were that not noticed.
    for seconds in (1, *[LONG_WAIT_SECONDS - 5] * 3):
        mcp.api.http.timeout = seconds
        with suppress(httpx.TimeoutException):
            slow = mcp.call("query_order", ORDER)
            break
    assert slow["status"] in ("queued", "running")
    held.release()
    assert support.finished(slow)["result"] == {"ok": True}


def test_the_write_tool_spends_its_short_wait_on_an_approval(mcp, approver, shop):
    person, asked = approver(), {"name": "refund_order", "arguments": REFUND}
    began = time.monotonic()
    pending = mcp.call("reach_write_tool", asked)
    assert pending["status"] == "awaiting_approval" and time.monotonic() - began >= SHORT_WAIT_SECONDS - 0.1
    person.decide(pending)
    assert mcp.outcome(pending)["status"] == "success"
    assert mcp.call("reach_write_tool", asked)["error"]["code"] == "duplicate_write" and len(shop.requests) == 1


def test_a_call_is_kept_from_other_agents_and_users(gateway, mcp, support, stranger):
    pending = mcp.call("refund_order", REFUND, context={"user_id": "ann"})
    for key in (stranger.key, support.post("/v1/tokens", {"user_id": "bob"})["token"]):
        other = Mcp(gateway.url, key, capabilities=WITH_TASKS)
        error = other.outcome(pending)["error"]
        assert (error["code"], error["side_effect"]) == ("no_such_task", "unknown")
        for method in ("tasks/get", "tasks/update", "tasks/cancel"):
            assert other.send(method, taskId=pending["task_id"])["error"]["code"] == -32602
    assert support.task(pending)["status"] == "awaiting_approval"


def test_a_key_revoked_during_the_wait_is_told_nothing(mcp, approver, in_parallel):
    pending, person = mcp.call("refund_order", REFUND), approver()
    waiting = in_parallel.submit(
        mcp.send, "tools/call", name="reach_get_outcome", arguments={"task_id": pending["task_id"], "wait_seconds": 55}
    )
    mcp.tools()
    revoke_key(HOST, Key.objects.get(agent__name="support"))
    person.decide(pending, approve=False, reason="Too much")
    assert "unauthenticated" in waiting.result().text and "Too much" not in waiting.result().text


def test_a_client_with_the_extension_gets_a_task_and_then_its_exact_result(tasks, support, approver, shop):
    shop.on("POST", "/refunds", Answer(json={"paid": Decimal("12345678901234567.10")}))
    task = tasks.result("refund_order", REFUND)
    assert (task["resultType"], task["status"]) == ("task", "working") and "content" not in task
    tasks.send("tasks/update", taskId=task["taskId"], inputResponses={"approval": {"action": "accept"}})
    assert tasks.send("tasks/get", taskId=task["taskId"])["result"]["statusMessage"] == "Awaiting approval"
    approver().decide(call := {"task_id": task["taskId"]})
    support.finished(call)
    assert tasks.send("tasks/cancel", taskId=task["taskId"])["result"]["resultType"] == "complete"
    done = tasks.send("tasks/get", taskId=task["taskId"])["result"]
    assert done["status"] == "completed"
    assert done["result"]["structuredContent"]["result"] == {"paid": Decimal("12345678901234567.10")}


def test_a_cancelled_task_never_runs_and_only_such_a_client_has_tasks(gateway, tasks, mcp, shop):
    named = {"taskId": tasks.result("refund_order", REFUND)["taskId"]}
    assert mcp.send("tasks/cancel", **named)["error"]["code"] == -32021
    assert Mcp(gateway.url, mcp.api.key, HANDSHAKE).send("tasks/cancel", **named)["error"]["code"] == -32601
    tasks.send("tasks/cancel", **named)
    assert tasks.send("tasks/get", **named)["result"]["status"] == "cancelled" and shop.requests == []
