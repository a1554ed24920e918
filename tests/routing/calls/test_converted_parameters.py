"""Defaults and declared types are applied once, at the gate, so that everything after it sees what is sent."""

from decimal import Decimal

import pytest

from audit.models import Entry
from reach_base import exact_json
from reach_base.ids import new_id
from reach_base.store.keyring import keyring
from registry.models import Person
from routing.calls.console_tests import ConsoleTest
from routing.calls.models import Call
from routing.calls.tasks import execute_calls
from tests.support import flows, schedules
from tests.support.cast import configure, person
from tests.support.http_service import Answer
from tests.support.mcp import Mcp
from tests.support.programs import wait_until
from tests.support.sockets import open_socket

LONG = 1917043659912705297


def tool(name="restock", method="POST", top=3, **changes):
    properties = {"top": {"type": "integer", "default": top}, "qty": {"type": "integer"}}
    return flows.tool(name, method, input_schema={"type": "object", "properties": properties}) | changes


@pytest.fixture(autouse=True)
def restock(shop):
    configure(capabilities=[tool()])
    shop.on("*", "*", Answer(json={}))


def bodies(shop):
    return [request.body.decode() for request in shop.requests if request.path == "/restock"]


@pytest.mark.parametrize(("given", "sent"), [(Decimal("2.0"), 2), (Decimal("1e2"), 100), (str(LONG), LONG), ("5", 5)])
def test_the_service_and_the_history_get_an_integer_and_the_default(support, shop, given, sent):
    assert support.call("restock", {"qty": given})["status"] == "success"

    assert bodies(shop) == [f'{{"qty":{sent},"top":3}}']
    assert Entry.objects.get(kind="call").summary["params"] == {"qty": sent, "top": 3}


@pytest.mark.parametrize("entrance", ["mcp", "websocket", "ask", "workflow", "plan", "schedule", "console test"])
def test_every_entrance_converts(gateway, support, shop, entrance):
    params = {"qty": "2.0", "top": None}

    if entrance == "mcp":
        Mcp(gateway.url, support.key).call("restock", params)
    elif entrance == "websocket":
        with open_socket(gateway.url, support.key) as socket:
            socket.call("restock", params)
    elif entrance == "ask":
        configure(capabilities=[tool(action="read", triggers=[{"keywords": ["shelves"]}])])
        support.post("/v1/ask", {"query": "shelves", "params": params})
    elif entrance == "workflow":
        flows.define(flows.step("restock", params={"qty": "${input.top}"}), input_schema=tool(top=2)["input_schema"])
        support.call("flow")
    elif entrance == "plan":
        support.post("/v1/plans", {"steps": [flows.step("restock", params={"qty": "2.0"})]})
    elif entrance == "schedule":
        schedules.schedule(capability="restock", params=params)
        schedules.run_once()
    else:
        person("root", "admin")
        unsaved = tool() | {"name": "unsaved"}
        execute_calls.run(ConsoleTest(Person.objects.get(username="root"), unsaved, params).run(new_id()))

    assert wait_until(lambda: bodies(shop)) == ['{"qty":2,"top":3}']


def test_a_null_in_a_plans_step_is_refused_and_reaches_nothing(support, shop):
    reply = support.post("/v1/plans", {"steps": [flows.step("restock", params={"qty": 2, "top": None})]})

    assert (reply["status"], bodies(shop)) == ("failed", [])
    assert "top" in reply.text


def test_the_gateways_own_tools_take_json_text_too(gateway, support, shop):
    mcp = Mcp(gateway.url, support.key)

    done = mcp.call("reach_write_tool", {"name": "restock", "arguments": '{"qty": "2"}', "select": None})

    assert bodies(shop) == ['{"qty":2,"top":3}']
    assert mcp.outcome(done, wait_seconds="1")["status"] == "success"
    assert mcp.call("reach_search_tools", {"query": "restock", "limit": "1"})["record_count"] == 1


def test_an_object_that_came_as_text_gets_its_real_names(support, shop):
    query = {"type": "object", "properties": {"$top": {"type": "integer"}}, "additionalProperties": False}
    configure(capabilities=[tool(input_schema={"type": "object", "properties": {"query": query}})])

    support.call("restock", {"query": '{"_top": "5"}'})

    assert bodies(shop) == ['{"query":{"$top":5}}']


def test_text_gets_past_neither_a_rule_nor_the_duplicate_guard(support, shop, approver):
    configure(rules=[{"name": "many", "capability": "restock", "when": "params.qty > 100", "effect": "approve"}])

    assert support.call("restock", {"qty": "500", "top": None})["status"] == "awaiting_approval"

    assert approver().queue()[0]["params"] == {"qty": 500, "top": 3}
    assert support.call("restock", {"qty": 500})["error"]["code"] == "duplicate_write"
    assert support.call("restock", {"qty": "five"})["error"]["code"] == "invalid_params"
    assert bodies(shop) == []


def test_rules_and_approvers_see_the_default(support, shop, approver):
    configure(rules=[{"name": "many", "capability": "restock", "when": "params.top > 2", "effect": "approve"}])

    held = support.call("restock")
    assert held["status"] == "awaiting_approval"
    deciding = approver()
    assert deciding.queue()[0]["params"] == {"top": 3}
    deciding.decide(held, approve=True)

    assert (support.finished(held)["status"], bodies(shop)) == ("success", ['{"top":3}'])


def test_a_patch_gets_no_default_in_its_body(support, shop):
    patch = tool(method="PATCH")
    patch["input_schema"]["properties"]["version"] = {"default": "v2"}
    patch["endpoint_config"]["params"] = {"version": {"in": "query"}}
    configure(capabilities=[patch])

    support.call("restock", {"qty": Decimal("2.0")})

    assert (bodies(shop), shop.requests[-1].query) == (['{"qty":2}'], {"version": ["v2"]})


def test_a_default_that_is_the_services_own_is_judged_by_rules_but_not_sent(support, shop):
    rule = {"name": "many", "capability": "restock", "when": "params.top * params.qty > 10", "effect": "deny"}
    configure(capabilities=[tool(send_defaults=False)], rules=[rule])

    assert support.call("restock", {"qty": 4}).outcome == (403, "denied", "denied_by_rule")
    assert (support.call("restock", {"qty": 3})["status"], bodies(shop)) == ("success", ['{"qty":3}'])


@pytest.mark.parametrize(("takes", "query"), [(["top"], {"top": ["3"]}), ([], {})])
def test_a_fallback_gets_the_default_if_it_takes_that_parameter(support, shop, takes, query):
    schema = {"type": "object", "properties": {name: {"type": "integer"} for name in takes}}
    first = tool("first", "GET", retries=0, fallback={"capability": "second"})
    configure(capabilities=[first, tool("second", "GET", input_schema=schema)])
    shop.on("GET", "/first", Answer(status=500))

    assert support.call("first")["meta"]["degraded"]
    assert (shop.requests[-1].path, shop.requests[-1].query) == ("/second", query)


def test_too_many_defaults_are_refused_unsent(support, shop):
    lines = {"type": "array", "items": {"properties": {"note": {"default": "n" * 1000}}}}
    configure(capabilities=[tool(input_schema={"type": "object", "properties": {"lines": lines}})])

    reply = support.call("restock", {"lines": [{}] * 2000})

    assert (reply.http, reply["error"]["code"], bodies(shop)) == (422, "invalid_params", [])


def test_spelling_out_the_default_does_not_get_past_the_duplicate_guard(support, shop):
    shop.on("POST", "/restock", Answer(status=500))
    assert support.call("restock", {"qty": LONG})["status"] == "unknown"

    for params in ({"qty": LONG, "top": 3}, {"qty": str(LONG)}):
        assert support.call("restock", params)["error"]["code"] == "duplicate_write"
    assert len(bodies(shop)) == 1


@pytest.mark.parametrize("change", ["the default is edited", "the default is removed", "it was stored unconverted"])
@pytest.mark.parametrize("params", [{}, {"top": 3}])
def test_a_request_id_and_a_guard_hold_for_the_same_request(support, shop, params, change):
    shop.on("POST", "/restock", Answer(status=500))
    first = support.call("restock", params, request_id="r-1")

    if change == "it was stored unconverted":
        identity = exact_json.canonical([Call.objects.get().agent_id, "", "restock", params])
        Call.objects.update(fingerprint=keyring.digest("call fingerprint", identity), given_fingerprint=None)
    else:
        configure(capabilities=[tool(top=5 if change == "the default is edited" else None)])

    assert support.call("restock", params, request_id="r-1")["task_id"] == first["task_id"]
    assert support.call("restock", params)["error"]["code"] == "duplicate_write"
    assert support.call("restock", {"top": 4}, request_id="r-1")["error"]["code"] == "request_id_conflict"
    assert len(bodies(shop)) == 1
