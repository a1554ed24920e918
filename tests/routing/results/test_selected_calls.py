"""`select` on each entrance, on new calls and on stored results."""

from decimal import Decimal
from unittest.mock import Mock

import pytest
from reach_client import CallFailed, Reach

from audit.models import Entry
from reach_base import exact_json
from reach_base.deadline import OutOfTime
from reach_base.redaction.secrets import MASK
from registry.snapshot import current_snapshot
from routing.calls import gate, selections
from routing.calls.gate.authentication import authenticate
from routing.calls.models import Call
from routing.calls.request import CallRequest
from routing.calls.retention.erasure import erase_user
from tests.support.api import Reply
from tests.support.cast import HOST, ORDER, REFUND, SHOP_SECRET, configure, query_order, refund_order
from tests.support.http_service import Answer
from tests.support.inline import calls_run_here
from tests.support.mcp import Mcp
from tests.support.sockets import open_socket

LINES = [{"id": n, "open": n % 2 == 0, "price": Decimal("0.10"), "note": "é" * 20} for n in range(121)]
SHAPE = "{lines: [121 x {id, open, price, note}]}"
COUNT, BLOWS_UP = "length(lines)", "|".join(["[@,@]"] * 60)


@pytest.fixture(autouse=True)
def long_order(support, shop):
    schema = {"type": "object", "required": ["lines"]}
    configure(capabilities=[query_order(max_output_size=500, output_schema=schema)])
    shop.on("GET", "/orders/*", Answer(json={"lines": LINES}))
    shop.on("POST", "/refunds", Answer(json={"refund": "R1", "paid": Decimal("12345678901234567.10")}))


def test_a_new_call_selects_before_the_cut_and_keeps_its_whole_result(support, stranger, shop):
    reply = support.call("query_order", ORDER, select="sum(lines[?open].price)")

    assert '"result":6.10,' in reply.text
    assert not reply["meta"]["truncated"] and reply["meta"].keys().isdisjoint({"next", "omitted", "shape"})
    assert support.task(reply) == reply
    assert support.task(reply, select=COUNT)["result"] == 121
    path = f"/v1/tasks/{reply['task_id']}/result"
    assert support.get(path, select="lines[-1].id")["result"] == 120
    assert stranger.get(path, select=COUNT).outcome[::2] == (404, "no_such_task")
    assert len(shop.requests) == 1


def test_a_cut_selection_has_pages_of_its_own(support, shop):
    first = support.call("query_order", ORDER, context={"user_id": "ann"})
    assert first["meta"]["shape"] == SHAPE
    expression = "lines[?note != '中'].{n: id}"
    pages = [support.task(first, select=expression)]
    link = pages[0]["meta"]["next"]
    while following := pages[-1]["meta"]["next"]:
        pages.append(Reply(support.http.get(following)))

    assert len(pages) == 3 and pages[0]["meta"]["omitted"] == ["the value: 65 of 121 items left out"]
    assert [item for page in pages for item in page["result"]] == [{"n": n} for n in range(121)]
    assert Reply(support.http.get(link.replace("-500-", "-5000-"))).http == 400
    assert "without a cursor" in support.http.get(link + "&select=lines").text
    assert len(shop.requests) == 1
    erase_user(HOST, "ann")
    assert Reply(support.http.get(link)).outcome[::2] == (410, "result_gone")


def test_nothing_hidden_can_be_selected_or_filtered_on(support, shop):
    configure(capabilities=[query_order(mask=["phone"], summary_fields=["phone", "echo"])])
    shop.on("GET", "/orders/*", Answer(json=[{"phone": "ext-77", "cost": 5, "echo": SHOP_SECRET}]))
    probe = f"[[0].phone, [0].cost, [?phone == 'ext-77'], [?cost > `1`], [?echo == '{SHOP_SECRET}']]"

    assert support.call("query_order", ORDER, select=probe)["result"] == [MASK, None, [], [], []]
    assert support.task(support.call("query_order", ORDER), select=probe)["result"] == [MASK, None, [], [], []]


def test_a_selection_cannot_carry_a_sensitive_field_into_the_history(support, shop):
    schema = {"type": "object", "properties": {"code": {"type": "string", "x-sensitive": True}}}
    configure(capabilities=[query_order(output_schema=schema)])
    shop.on("GET", "/orders/*", Answer(json={"code": "tiger", "state": "sent"}))

    reply = support.call("query_order", ORDER, select="{renamed: reverse(code)}")

    assert reply["result"] == {"renamed": "regit"}
    summary = Entry.objects.get(task_id=reply["task_id"]).summary
    assert summary["result"] == {"code": MASK, "state": "sent"} and "regit" not in exact_json.dumps_text(summary)


def test_a_bad_expression_is_refused_on_every_entrance_before_anything_is_sent(gateway, support, shop):
    with open_socket(gateway.url, support.key) as socket:
        errors = [
            support.call("refund_order", REFUND, select="paid[")["error"],
            support.call("refund_order", REFUND, select="nope(@)", dry_run=True)["error"],
            socket.call("refund_order", REFUND, select=["paid"])["error"],
            Mcp(gateway.url, support.key).call(
                "reach_call_tool", {"name": "refund_order", "arguments": REFUND, "select": "length()"}
            )["error"],
        ]

    assert {(each["code"], each["fields"][0]["field"], each["side_effect"]) for each in errors} == {
        ("malformed_request", "select", "none")
    }
    assert shop.requests == [] and not Call.objects.exists()


def test_a_read_whose_select_fails_says_so_and_can_be_selected_from_again(support, shop):
    reply = support.call("query_order", ORDER, select=BLOWS_UP)

    assert (reply.outcome, reply["result"], reply["meta"]["shape"]) == ((200, "failed", "select_failed"), None, SHAPE)
    assert support.task(reply, select="sum(lines)").outcome == (200, "failed", "select_failed")
    slip = support.task(reply, select="items[].id")
    assert (slip["result"], slip["meta"]["unmatched"], slip["meta"]["shape"]) == (None, ["items"], SHAPE)
    assert support.task(reply, select=COUNT)["result"] == 121 and len(shop.requests) == 1


def test_a_write_whose_select_fails_is_a_success_with_its_result(gateway, support, shop):
    reply = support.call("refund_order", REFUND, select="sum(refund)")
    later = Mcp(gateway.url, support.key).result("reach_get_outcome", {"task_id": reply["task_id"], "select": BLOWS_UP})

    assert (reply.outcome, reply["result"]["refund"]) == ((200, "success", None), "R1")
    assert "sum()" in reply["meta"]["select_error"] and "select" not in reply["meta"]
    assert not later["isError"] and later["structuredContent"]["result"] == reply["result"]
    assert len(shop.requests) == 1


@pytest.mark.parametrize("fault", [OutOfTime, MemoryError])
def test_no_fault_in_selecting_costs_a_write_its_outcome(support, monkeypatch, fault):
    monkeypatch.setattr(selections, "select", Mock(side_effect=fault))
    snapshot = current_snapshot()
    caller, request = authenticate(snapshot, support.key), CallRequest("refund_order", REFUND, select="paid")

    with calls_run_here():
        envelope = gate.submit(snapshot, caller, request).envelope

    assert (envelope["status"], envelope["result"]["refund"]) == ("success", "R1")
    assert "select_error" in envelope["meta"]


def test_what_was_never_fetched_is_still_told_beside_a_selection(support, shop):
    tool = query_order(max_output_size=500)
    tool["endpoint_config"]["pages"] = {"by": "page", "max_pages": 2}
    configure(capabilities=[tool])
    shop.on("GET", "/orders/*", lambda asked: Answer(json=LINES[int(asked.query["page"][0]) :: 3]))

    reply = support.call("query_order", ORDER, select="length(@)")

    assert (reply["result"], reply["meta"]["truncated"], len(reply["meta"]["omitted"])) == (80, True, 1)
    assert reply["meta"]["more"] and "next" not in reply["meta"]


def test_select_is_no_part_of_what_is_approved_or_guarded(support, approver, shop):
    configure(capabilities=[refund_order(requires_approval=True)])
    held = support.call("refund_order", REFUND, select="refund", request_id="r")

    assert support.call("refund_order", REFUND, select="paid").outcome[2] == "duplicate_write"
    assert support.call("refund_order", REFUND, select="paid", request_id="r")["task_id"] == held["task_id"]
    approver().decide(held)
    assert support.finished(held)["result"] == "R1"
    repeat = support.call("refund_order", REFUND, select="paid", request_id="r")
    assert repeat["result"] == Decimal("12345678901234567.10")
    assert [request.json() for request in shop.requests] == [REFUND]


def test_a_plan_and_a_fallback_are_selected_from(support, shop):
    steps = [{"id": "order", "capability": "query_order", "params": ORDER}]
    run = support.finished(support.post("/v1/plans", {"steps": steps, "result": "${order}", "select": COUNT}))
    assert (run["result"], run["meta"]["steps"][0]["status"]) == (121, "success")

    configure(capabilities=[query_order(fallback={"value": {"lines": []}})])
    shop.on("GET", "/orders/*", Answer(status=500))
    stand_in = support.call("query_order", ORDER, select=COUNT)
    assert (stand_in["result"], stand_in["meta"]["degraded"]) == (0, True)


def test_a_websocket_selects_in_calls_watches_and_subscriptions(gateway, support, shop):
    with open_socket(gateway.url, support.key) as socket:
        called = socket.finished(socket.call("query_order", ORDER, select=COUNT, **{"async": True}))
        watched = socket.ask("watch", task_id=called["task_id"], select="lines[3].id")
        assert (called["result"], watched["result"], len(shop.requests)) == (121, 3, 1)
        assert socket.next(socket.subscribe("query_order", ORDER, select=COUNT))["result"] == 121


def test_a_model_is_told_the_shape_of_a_cut_result_and_selects_from_it(gateway, support, shop):
    mcp = Mcp(gateway.url, support.key)

    cut = mcp.call("query_order", ORDER)
    assert cut["shape"] == SHAPE and "select" in cut["hint"]
    assert "select" in mcp.tools()["reach_get_outcome"]["inputSchema"]["properties"]
    assert mcp.outcome(cut, select=COUNT, cursor="")["result"] == 121
    ids = mcp.outcome(cut, select="lines[].[id]")
    assert [*ids["result"], *mcp.outcome(cut, cursor=ids["next_cursor"])["result"]] == [[n] for n in range(121)]
    assert "single quotes" in mcp.outcome(cut, select='length(lines[?note == "x"])')["hint"]
    assert len(shop.requests) == 1


def test_a_model_with_few_tools_is_offered_select_for_a_list_of_many_pages(gateway, support, shop):
    mcp, tool = Mcp(gateway.url, support.key), query_order()
    assert "reach_read_tool" not in mcp.tools()
    tool["endpoint_config"]["pages"] = {"by": "page", "items": "lines"}
    configure(capabilities=[tool])
    shop.on(
        "GET", "/orders/*", lambda asked: Answer(json={"lines": LINES[50 * int(asked.query["page"][0]) - 50 :][:50]})
    )

    assert {"query_order", "reach_read_tool"} <= mcp.tools().keys()
    assert mcp.call("reach_read_tool", {"name": "query_order", "arguments": ORDER, "select": COUNT})["result"] == 121


def test_the_call_tool_keeps_select_apart_from_a_parameter_of_that_name(gateway, support, shop):
    tool = query_order(output_schema={"type": "object"})
    tool["input_schema"]["properties"]["select"] = {"type": "string"}
    configure(capabilities=[tool])
    mcp, arguments = Mcp(gateway.url, support.key), ORDER | {"select": "id,open"}

    assert (
        mcp.call("reach_call_tool", {"name": "query_order", "arguments": arguments, "select": COUNT})["result"] == 121
    )
    # The tool's own output schema has no room for a selection, and a client would throw the reply away.
    assert mcp.call("query_order", arguments, select=COUNT)["partial_result"] == 121
    assert [request.target for request in shop.requests] == ["/orders/A1?select=id%2Copen"] * 2


def test_the_python_client_selects_and_puts_the_pages_together(gateway, support, shop):
    with Reach(gateway.url, support.key) as reach:
        outcome = reach.call("query_order", ORDER, select="lines[].[id, price]")
        assert outcome.result == [[n, Decimal("0.10")] for n in range(121)]
        assert reach.wait(outcome, select="@").result == {"lines": LINES}
        assert reach.wait(outcome.task_id, select="missing").result is None
        with pytest.raises(CallFailed, match="select_failed"):
            _ = reach.wait(outcome, select="sum(@)").result
    assert len(shop.requests) == 1
