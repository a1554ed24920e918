"""Writes that have ended, and still hold an identical one back."""

import asyncio
import json
import signal
from datetime import timedelta
from socket import create_connection

import httpx
import httpx2
import pytest
from django.db.models import F
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

from audit.models import Alert, Entry
from registry.access.keys import create_key
from registry.models import Grant
from routing.calls.models import Call
from tests.support import flows
from tests.support.api import Api
from tests.support.cast import HOST, ORDER, REFUND, configure, person, refund_order
from tests.support.http_service import Answer
from tests.support.mcp import Mcp
from tests.support.programs import wait_until
from tests.support.sockets import open_socket

REFUSED = (409, "failed", "duplicate_write")


@pytest.fixture
def mcp(gateway, support):
    return Mcp(gateway.url, support.key)


@pytest.fixture
def resolve(gateway):
    checker = Api(gateway.url, create_key(HOST, person("checker", "admin")))
    return lambda reply, applied: checker.post(f"/v1/tasks/{reply['task_id']}/resolution", {"applied": applied})


def let_it_end(held):
    """Gives the task id of the held write, without its caller learning anything."""
    held.wait_for()
    held.release()
    return wait_until(Call.objects.filter(status="success").first).pk


def let_time_pass(**time):
    Call.objects.update(took_effect_at=F("took_effect_at") - timedelta(**time))


def leave_rest(gateway, support, held):
    with pytest.raises(httpx.ReadTimeout):
        support.post("/v1/call", {"capability": "refund_order", "params": REFUND}, timeout=0.3)


def leave_mcp(gateway, support, held):
    mcp = Mcp(gateway.url, support.key)
    mcp.api.http.timeout = 0.3
    with pytest.raises(httpx.ReadTimeout):
        mcp.call("refund_order", REFUND)


def leave_mcp_stream(gateway, support, held):
    params = {"name": "refund_order", "arguments": REFUND, "_meta": {"progressToken": 1}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    with support.http.stream("POST", "/mcp", json=message, headers={"Accept": "text/event-stream"}) as reply:
        assert "progress" in next(reply.iter_text())


def leave_socket(gateway, support, held):
    with open_socket(gateway.url, support.key) as socket:
        socket.send("call", capability="refund_order", params=REFUND)
        held.wait_for()


def leave_a_poll(gateway, support, held):
    reply = support.call("refund_order", REFUND, background=True)
    with pytest.raises(httpx.ReadTimeout):
        support.http.get(f"/v1/tasks/{reply['task_id']}?wait=30", timeout=0.3)


@pytest.mark.parametrize("leave", [leave_rest, leave_mcp, leave_mcp_stream, leave_socket, leave_a_poll])
def test_a_write_whose_caller_left_is_guarded_until_its_outcome_is_fetched(gateway, support, shop, held, leave):
    shop.on("POST", "/refunds", held)
    leave(gateway, support, held)
    task_id = let_it_end(held)
    let_time_pass(hours=23)

    with open_socket(gateway.url, support.key) as socket:
        repeats = [support.call("refund_order", REFUND, request_id="new"), socket.call("refund_order", REFUND)]

    for repeat in repeats:
        earlier = repeat["error"]["earlier"]
        assert (repeat.outcome, earlier["task_id"], earlier["result"]) == (REFUSED, task_id, {"ok": True})
    assert len(shop.requests) == 1
    assert support.task({"task_id": task_id}) == earlier
    assert (support.call("refund_order", REFUND)["status"], len(shop.requests)) == ("success", 2)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_mcp_client_times_out_and_repeats_and_pays_once(gateway, support, shop, held, mode):
    shop.on("POST", "/refunds", held)

    async def give_up_and_repeat():
        http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {support.key}"}, trust_env=False)
        async with http, Client(streamable_http_client(f"{gateway.url}/mcp", http_client=http), mode=mode) as client:
            with pytest.raises(MCPError, match="imed out"):
                await client.call_tool("refund_order", REFUND, read_timeout_seconds=1)
            task_id = await asyncio.to_thread(let_it_end, held)
            return task_id, await client.call_tool("refund_order", REFUND)

    task_id, repeat = asyncio.run(give_up_and_repeat())

    error = json.loads(repeat.content[0].text)["error"]
    assert (repeat.is_error, error["code"], error["task_id"]) == (True, "duplicate_write", task_id)
    assert (error["earlier"]["status"], error["earlier"]["result"]) == ("success", {"ok": True})
    assert "reach_repeat_call" in error["hint"] and len(shop.requests) == 1


def test_an_unheard_write_is_guarded_for_a_day(support, shop, held):
    shop.on("POST", "/refunds", held)
    support.call("refund_order", REFUND, background=True)
    let_it_end(held)
    assert support.call("refund_order", REFUND, dry_run=True).outcome == REFUSED

    let_time_pass(hours=24)

    assert support.call("refund_order", REFUND)["status"] == "success"


@pytest.mark.parametrize("way", ["request_id", "outcome tool", "watch", "result page"])
def test_each_way_of_fetching_the_outcome_lifts_the_guard(gateway, support, mcp, shop, held, way):
    shop.on("POST", "/refunds", held)
    first = support.call("refund_order", REFUND, background=True, request_id="r-1")
    task_id = let_it_end(held)
    assert support.call("refund_order", REFUND).outcome == REFUSED

    with open_socket(gateway.url, support.key) as socket:
        fetched = {
            "request_id": lambda: support.call("refund_order", REFUND, request_id="r-1"),
            "outcome tool": lambda: mcp.outcome(first),
            "watch": lambda: socket.ask("watch", task_id=task_id),
            "result page": lambda: support.get(f"/v1/tasks/{task_id}/result"),
        }[way]()

    assert (fetched["status"], support.call("refund_order", REFUND)["status"]) == ("success", "success")


def test_the_reply_to_the_person_who_resolves_a_write_is_not_heard_by_its_caller(gateway, support, shop, resolve):
    shop.on("POST", "/refunds", Answer(status=502), Answer(json={}))
    accepted = support.call("refund_order", REFUND, background=True)
    wait_until(Call.objects.filter(status="unknown").exists)

    resolve(accepted, applied=True)

    assert (support.call("refund_order", REFUND).outcome, len(shop.requests)) == (REFUSED, 1)
    assert support.task(accepted)["error"]["side_effect"] == "applied"
    assert support.call("refund_order", REFUND)["status"] == "success"


def test_a_head_request_tells_no_outcome(support, shop, held):
    shop.on("POST", "/refunds", held)
    support.call("refund_order", REFUND, background=True)

    assert support.http.head(f"/v1/tasks/{let_it_end(held)}").status_code == 200

    assert support.call("refund_order", REFUND).outcome == REFUSED


def test_a_caller_who_heard_the_outcome_may_repeat_at_once(gateway, support, shop):
    with open_socket(gateway.url, support.key) as socket:
        ways = (support, None), (support, None), (socket, "second"), (socket, "third"), (support, None)
        replies = [api.call("refund_order", REFUND, request_id=request_id) for api, request_id in ways]

    assert ([reply["status"] for reply in replies], len(shop.requests)) == (["success"] * 5, 5)
    assert Call.objects.exclude(duplicate_guard=None).count() == 2, "the guard's work does not grow with the repeats"


def test_an_abandoned_request_that_arrives_after_its_repeat_has_succeeded_is_refused(gateway, support, shop):
    support.call("refund_order", REFUND)
    body = json.dumps({"capability": "refund_order", "params": REFUND})
    head = f"POST /v1/call HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {support.key}\r\nContent-Length: {len(body)}"

    server = gateway.programs["server"].process
    server.send_signal(signal.SIGSTOP)
    try:
        with create_connection(("127.0.0.1", gateway.port)) as connection:
            connection.sendall(f"{head}\r\n\r\n{body}".encode())
    finally:
        server.send_signal(signal.SIGCONT)

    wait_until(Entry.objects.filter(code="duplicate_write").exists)
    assert len(shop.requests) == 1


def test_a_write_that_did_nothing_guards_nothing_though_nobody_heard(support, shop, deliver):
    shop.on("POST", "/refunds", Answer(status=422), Answer(json={}))
    deliver(support.call("refund_order", REFUND, background=True))

    assert support.call("refund_order", REFUND)["status"] == "success"


def test_the_earlier_outcome_is_not_copied_into_the_history(mcp, shop):
    shop.on("POST", "/refunds", Answer(json={"receipt": "R-77"}))
    mcp.call("refund_order", REFUND)

    assert mcp.call("refund_order", REFUND)["error"]["earlier"]["result"] == {"receipt": "R-77"}
    assert "R-77" not in str(Entry.objects.get(kind="refusal").summary)


@pytest.mark.parametrize(("setting", "window"), [({}, 300), ({"repeat_window_sec": 3600}, 3600)])
def test_over_mcp_an_identical_write_is_refused_for_the_window_after_a_success(mcp, shop, setting, window):
    configure(capabilities=[refund_order(idempotent=True, **setting)])
    first = mcp.call("refund_order", REFUND)
    mcp.outcome(first)

    let_time_pass(seconds=window - 60)
    through_call_tool = mcp.call("reach_call_tool", {"name": "refund_order", "arguments": REFUND})
    assert (through_call_tool["error"]["earlier"], len(shop.requests)) == (first, 1)
    let_time_pass(seconds=60)
    assert mcp.call("refund_order", REFUND)["status"] == "success"


def test_the_window_is_not_for_a_caller_with_a_request_id_nor_when_switched_off(mcp, support, shop):
    mcp.call("refund_order", REFUND)
    assert mcp.call("refund_order", REFUND, request_id="r-2")["status"] == "success"
    assert support.call("refund_order", REFUND)["status"] == "success"
    assert mcp.call("refund_order", REFUND)["error"]["code"] == "duplicate_write"

    configure(capabilities=[refund_order(repeat_window_sec=0)])

    assert (mcp.call("refund_order", REFUND)["status"], len(shop.requests)) == ("success", 4)


def test_a_model_cannot_wrap_a_write_in_a_plan_to_get_past_the_window(mcp, shop):
    mcp.call("refund_order", REFUND)

    wrapped = mcp.call("(plan)", {"steps": [flows.step("again", "refund_order", REFUND)]})

    assert (wrapped["error"]["code"], len(shop.requests)) == ("no_such_capability", 1)


def test_a_later_write_that_fails_does_not_shorten_the_window(mcp, support, shop):
    shop.on("POST", "/refunds", Answer(json={}), Answer(status=422))
    first = mcp.call("refund_order", REFUND)
    assert [support.call("refund_order", REFUND).outcome[:2] for _ in range(2)] == [(200, "failed")] * 2

    assert mcp.call("refund_order", REFUND)["error"]["task_id"] == first["task_id"]


def test_simultaneous_identical_writes_over_mcp_pay_once_however_quick_the_service(mcp, shop, in_parallel):
    reports = list(in_parallel.map(lambda _: mcp.call("refund_order", REFUND), range(20)))

    assert (sum(report["status"] == "success" for report in reports), len(shop.requests)) == (1, 1)


def repeat(mcp, report, **meta):
    return mcp.call("reach_repeat_call", {"task_id": report["task_id"]}, **meta)


def test_the_repeat_tool_makes_a_write_again_once_for_each_earlier_call(mcp, shop, in_parallel):
    first = mcp.call("refund_order", REFUND)

    reports = list(in_parallel.map(lambda _: repeat(mcp, first), range(6)))

    (second,) = (report for report in reports if report["status"] == "success")
    assert {report["error"]["task_id"] for report in reports if report is not second} == {second["task_id"]}
    assert repeat(mcp, first)["error"]["earlier"] == second
    assert mcp.call("refund_order", REFUND)["error"]["task_id"] == second["task_id"]
    assert repeat(mcp, second)["status"] == "success"
    assert [request.json() for request in shop.requests] == [REFUND] * 3


def test_a_repeat_passes_the_whole_gate(mcp, shop, approver):
    first = mcp.call("refund_order", REFUND)
    configure(rules=[{"name": "cap", "capability": "refund_order", "when": "params.amount > 5", "effect": "deny"}])
    assert repeat(mcp, first)["error"]["code"] == "denied_by_rule"

    rule = {"name": "cap", "capability": "refund_order", "when": "params.amount > 5", "effect": "approve"}
    configure(rules=[rule])
    second = repeat(mcp, first)
    assert (second["status"], len(shop.requests)) == ("awaiting_approval", 1)
    assert repeat(mcp, second)["error"]["earlier"]["status"] == "awaiting_approval"
    approver().decide(second, approve=True)
    assert mcp.outcome(second)["status"] == "success"

    configure(delete=Grant.objects.all())
    assert (repeat(mcp, second)["error"]["code"], len(shop.requests)) == ("not_granted", 2)


def test_an_unknown_is_never_repeated_and_holds_back_the_repeat_of_a_success(mcp, shop, resolve):
    shop.on("POST", "/refunds", Answer(json={}), Answer(status=502), Answer(json={}))
    first, unknown = mcp.call("refund_order", REFUND), mcp.call("refund_order", REFUND, request_id="r-2")

    assert repeat(mcp, unknown)["error"]["code"] == "not_repeatable"
    assert repeat(mcp, first)["error"]["task_id"] == unknown["task_id"]
    resolve(unknown, applied=True)
    assert repeat(mcp, unknown)["error"]["code"] == "not_repeatable"
    refusal = mcp.call("refund_order", REFUND)["error"]
    assert (refusal["earlier"]["error"]["side_effect"], refusal["repeatable"]) == ("applied", False)
    assert len(shop.requests) == 2


def test_repeating_a_write_that_did_nothing_is_no_way_past_a_later_success(mcp, shop):
    shop.on("POST", "/refunds", Answer(status=422), Answer(json={}))
    failed, paid = (mcp.call("refund_order", REFUND) for _ in range(2))

    assert (repeat(mcp, failed).get("error", {}).get("task_id"), len(shop.requests)) == (paid["task_id"], 2)
    let_time_pass(seconds=300)
    assert repeat(mcp, failed)["status"] == "success"


def test_only_one_s_own_writes_can_be_repeated(gateway, mcp, stranger, shop):
    for_ann = mcp.call("refund_order", REFUND, context={"user_id": "ann"})

    assert repeat(mcp, for_ann, context={"user_id": "bob"})["error"]["code"] == "no_such_task"
    assert (
        repeat(Mcp(gateway.url, stranger.key), for_ann, context={"user_id": "ann"})["error"]["code"] == "no_such_task"
    )
    assert repeat(mcp, mcp.call("query_order", ORDER))["error"]["code"] == "not_repeatable"
    assert len(shop.requests) == 2
    assert repeat(mcp, for_ann, context={"user_id": "ann"})["status"] == "success"


def test_the_repeat_tool_is_listed_only_beside_writes(mcp):
    assert mcp.tools()["reach_repeat_call"]["annotations"]["destructiveHint"]
    configure(capabilities=[refund_order(state="disabled")])
    assert "reach_repeat_call" not in mcp.tools()


@pytest.fixture
def half_done(support, shop):
    """A workflow that has paid, could not ship, and has no compensation."""
    flows.stock_shop(shop)
    flows.define(flows.step("pay", params={"amount": 5}), flows.step("ship", needs=["pay"]))
    shop.on("POST", "/ship", Answer(status=422))
    return support.finished(support.call("flow"))


@pytest.mark.parametrize("applied", [True, False])
def test_a_run_that_failed_with_effects_is_guarded_until_a_person_resolves_it(
    support, mcp, shop, half_done, resolve, applied
):
    assert [support.call("flow")["error"]["earlier"] for _ in range(2)] == [half_done] * 2
    assert repeat(mcp, half_done)["error"]["code"] == "duplicate_write"
    assert support.call("pay", {"amount": 5}).outcome == REFUSED, "nor is its step made again by itself"
    assert flows.sent(shop) == ["pay", "ship"]
    assert (Alert.objects.get().kind, Alert.objects.get().task_id) == ("effects_left", half_done["task_id"])

    assert resolve(half_done, applied=applied)["error"]["side_effect"] == ("applied" if applied else "none")

    assert Alert.objects.get().closed_by == "checker"
    assert support.call("pay", {"amount": 5})["status"] == "success"
    assert support.call("flow")["task_id"]


def test_a_run_that_undid_everything_guards_nothing(support, shop):
    flows.stock_shop(shop)
    flows.define(flows.step("pay", compensate=flows.undo()), flows.step("ship", needs=["pay"]))
    shop.on("POST", "/ship", Answer(status=422))

    replies = [support.finished(support.call("flow")) for _ in range(2)]

    assert [reply["error"]["side_effect"] for reply in replies] == ["none"] * 2
    assert support.call("pay")["status"] == "success" and not Alert.objects.exists()


def test_a_write_whose_reply_misses_its_schema_is_guarded_until_a_person_resolves_it(support, shop, resolve):
    configure(capabilities=[refund_order(output_schema={"type": "object", "required": ["refund_id"]})])
    shop.on("POST", "/refunds", Answer(json={"id": 1}))

    first, *repeats = (support.call("refund_order", REFUND) for _ in range(3))

    assert (first["error"]["side_effect"], [each.outcome for each in repeats]) == ("applied", [REFUSED] * 2)
    assert len(shop.requests) == 1
    resolve(first, applied=True)
    assert support.call("refund_order", REFUND)["task_id"]
