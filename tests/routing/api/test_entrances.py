"""REST, MCP and WebSocket give the same outcomes, and leave the same history."""

from contextlib import ExitStack
from decimal import Decimal

import pytest
from websockets import InvalidStatus

from audit.models import Entry
from reach_base import exact_json
from registry.access.keys import revoke_key
from registry.models import Key
from tests.support.api import Api
from tests.support.cast import HOST, ORDER, REFUND, configure, grant, query_order, refund_order
from tests.support.http_service import Answer
from tests.support.mcp import HANDSHAKE, Mcp
from tests.support.sockets import open_socket

SAID = {"request_id": "r-1", "trace_id": "t-1", "context": {"user_id": "emp-42", "conversation_id": "c-1"}}
EXACT = {"id": 9007199254740995, "amount": Decimal("12345678901234567.10"), "note": None}


class ByRest:
    def __init__(self, url, key, _stack):
        self.api = Api(url, key)

    def call(self, name, params, **fields):
        return self.api.call(name, params, **fields)

    def finished(self, answer):
        return self.api.finished(answer)

    def names(self):
        return self.api.tool_names()


class ByMcp:
    options = {}

    def __init__(self, url, key, _stack):
        self.mcp = Mcp(url, key, **self.options)

    def call(self, name, params, **fields):
        reply = self.mcp.send("tools/call", fields, name=name, arguments=params)
        return reply["result"]["structuredContent"] if "result" in reply else reply["error"]["data"]

    def finished(self, answer):
        return self.mcp.outcome(answer)

    def names(self):
        return [name for name in self.mcp.tools() if not name.startswith("reach_")]


class ByOlderMcp(ByMcp):
    options = {"revision": HANDSHAKE}


class BySocket(ByRest):
    """It lists nothing of its own."""

    def __init__(self, url, key, stack):
        super().__init__(url, key, stack)
        self.open = lambda: stack.enter_context(open_socket(url, key))

    def call(self, name, params, **fields):
        try:
            self.socket = self.open()
        except InvalidStatus as refused:
            return exact_json.loads(bytes(refused.response.body))
        return self.socket.call(name, params, **fields)

    def finished(self, answer):
        return self.socket.finished(answer)


@pytest.fixture(params=[ByRest, ByMcp, ByOlderMcp, BySocket])
def entrance(request, gateway, support):
    with ExitStack() as stack:
        yield lambda key=support.key: request.param(gateway.url, key, stack)


def outcome(answer):
    return answer["status"], (answer.get("error") or {}).get("code", "")


def history():
    said = ("agent", "user", "capability", "request_id", "trace_id", "conversation_id")
    entries = Entry.objects.filter(kind__in=["call", "refusal"])
    return list(entries.values_list("kind", "status", "code", "approvers", *said))


def test_each_case_has_the_same_outcome_and_history(entrance, shop, approver):
    configure(
        capabilities=[refund_order(requires_approval=True), query_order(name="secret_order")],
        grants=[grant(resource="shop/secret_order", effect="deny")],
    )
    agent, person, expected = entrance(), approver(), []

    def run(name, params, kind, status, code="", approvers=()):
        request_id = f"r-{len(expected)}"
        answer = agent.call(name, params, **SAID | {"request_id": request_id})
        if approvers:
            assert outcome(answer) == ("awaiting_approval", "") and len(shop.requests) == 1
            person.decide(answer)
            answer = agent.finished(answer)
        assert outcome(answer) == (status, code)
        expected.append((kind, status, code, list(approvers), "support", "emp-42", name, request_id, "t-1", "c-1"))

    run("query_order", ORDER, "call", "success")
    run("secret_order", ORDER, "refusal", "denied", "not_granted")
    run("query_order", {"order_id": 7}, "refusal", "failed", "invalid_params")
    run("query_orders", ORDER, "refusal", "failed", "no_such_capability")
    run("refund_order", REFUND, "call", "success", approvers=["first"])
    assert agent.names() == ["query_order", "refund_order"]
    configure(grants=[grant(resource="shop/query_order", effect="deny")])
    run("query_order", ORDER, "refusal", "denied", "not_granted")
    assert sorted(history()) == sorted(expected)

    revoke_key(HOST, Key.objects.get(agent__name="support"))
    assert outcome(agent.call("refund_order", REFUND, **SAID)) == ("denied", "unauthenticated")
    assert ("refusal", "denied", "unauthenticated", [], *[""] * 6) in history()
    assert [request.method for request in shop.requests] == ["GET", "POST"]


def test_a_token_for_two_tools_neither_lists_nor_calls_a_third(entrance, support, shop):
    configure(capabilities=[query_order(name="third")])
    agent = entrance(support.post("/v1/tokens", {"capabilities": ["query_order", "refund_order"]})["token"])
    assert agent.names() == ["query_order", "refund_order"]
    assert outcome(agent.call("third", ORDER)) == ("denied", "outside_token")
    assert shop.requests == []


def test_numbers_are_exact_at_the_service_in_the_reply_in_history_and_to_rules(entrance, shop):
    properties = {"id": {"type": "integer"}, "amount": {"type": "number"}, "note": {}}
    cents = {"type": "object", "properties": {"amount": {"multipleOf": Decimal("0.01")}}}
    configure(
        capabilities=[
            refund_order(name="echo", input_schema={"type": "object", "properties": properties}),
            refund_order(name="in_cents", input_schema=cents),
        ],
        rules=[{"name": "cap", "capability": "refund_order", "when": "params.amount > 5000", "effect": "deny"}],
    )
    shop.on("POST", "/refunds", lambda request: Answer(json=request.json()))
    agent = entrance()
    shown = EXACT | {"id": str(EXACT["id"])} if isinstance(agent, ByMcp) else EXACT
    assert (agent.call("echo", EXACT)["result"], shop.requests[0].json()) == (shown, EXACT)
    summary = Entry.objects.get(kind="call").summary
    assert summary["params"] == summary["result"] == EXACT
    assert outcome(agent.call("in_cents", {"amount": Decimal("19.99")})) == ("success", "")
    over = REFUND | {"amount": Decimal("5000.0000000000000001")}
    assert outcome(agent.call("refund_order", over)) == ("denied", "denied_by_rule")
