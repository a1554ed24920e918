"""Watches what the event loop really does during calls, whether or not that code has said that it blocks."""

import io
import socket
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from secrets import token_hex
from time import sleep

import pytest
from django.conf import settings

from reach_base import event_loop, exact_json
from reach_base.store.keyring import keyring
from routing.api.http import BODY_TOO_LARGE, CLIENT_LEFT
from routing.api.mcp.entrance import McpEntrance
from routing.api.rest.call_entrance import answer_call
from routing.api.waiting import Waiters
from routing.calls.models import Call
from tests.support.cast import ORDER, REFUND, agent_key, configure, grant, query_order, refund_order, shop_key
from tests.support.http_service import Answer
from tests.support.inline import calls_run_here

BLOCKING = {
    *("sleep", "open", "stat", "fsync", "getaddrinfo", "gethostbyname", "select", "waitpid", "fork_exec"),
    *("Connection.execute", "Connection.commit", "Cursor.execute", "SimpleQueue.get"),
}
ON_A_SOCKET = {"connect", "send", "sendall", "recv", "recv_into"}
# SQLite's readers wait for nobody. Each is the function that makes the call, and what it calls.
PLANNED = set() if settings.REACH_CLUSTER else {("first_value", "Connection.execute")}


@contextmanager
def watching_the_loop():
    """Counts the built-in functions that the loop calls, by caller and name, and notes those that may block."""
    calls, blocking = Counter(), set()

    def watch(frame, event, function):
        if event == "c_call":
            owner, place = function.__self__, (frame.f_code.co_name, function.__qualname__)
            calls[place] += 1
            waits = isinstance(owner, socket.socket) and function.__name__ in ON_A_SOCKET and owner.getblocking()
            if waits or function.__qualname__ in BLOCKING:
                blocking.add(place)

    async def set_watcher(watcher):
        sys.setprofile(watcher)

    event_loop.run(set_watcher(watch))
    try:
        yield calls, blocking
    finally:
        event_loop.run(set_watcher(None))


@pytest.fixture(params=["rest", "mcp"])
def call(request, shop):
    """Calls through an entrance on this process's loop, and gives the envelope or MCP's report."""
    key, mcp = agent_key("support"), McpEntrance(event_loop.in_thread, Waiters())

    def through_entrance(name, **params):
        sent, over_mcp = [], request.param == "mcp"

        async def send(message):
            sent.append(message)

        rpc = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": params}}
        body = io.BytesIO(exact_json.dumps(rpc if over_mcp else {"capability": name, "params": params}))
        environ = {"REQUEST_METHOD": "POST", "HTTP_AUTHORIZATION": f"Bearer {key}", "wsgi.input": body}
        environ |= {BODY_TOO_LARGE: False, CLIENT_LEFT: lambda: False}
        with calls_run_here():
            event_loop.run(mcp.answer(environ, send) if over_mcp else answer_call(environ, Waiters(), send))
        reply = exact_json.loads(sent[-1]["body"])
        return reply["result"]["structuredContent"] if over_mcp else reply

    through_entrance("query_order", **ORDER)  # Modules are loaded at their first use.
    return through_entrance


def work_on_loop(call, status, name, **params):
    with watching_the_loop() as (calls, _):
        assert call(name, **params)["status"] == status
    return calls.total()


def test_the_watcher_notices_work_that_blocks():
    async def careless():
        sleep(0)

    with watching_the_loop() as (_, blocking):
        event_loop.run(careless())

    assert blocking == {("careless", "sleep")}


def test_calls_block_the_loop_only_as_planned(call, shop):
    with watching_the_loop() as (_, blocking):
        statuses = [call("query_order", **ORDER)["status"], call("refund_order", **REFUND)["status"]]
        shop.on("GET", "*", Answer(status=503))
        shop.on("POST", "*", Answer(status=503))
        another = REFUND | {"amount": 1}
        statuses += [call("query_order", **ORDER)["status"], call("refund_order", **another)["status"]]
        statuses += [call("refund_order", **another)["status"]]

    assert statuses == ["success", "success", "failed", "unknown", "failed"]
    assert blocking <= PLANNED


def test_a_large_reply_takes_little_more_of_the_loop_than_a_small_one(call, shop):
    configure(capabilities=[query_order(mask=[{"preset": "emails"}, {"pattern": r"SF\d+"}])])

    def work_for(records):
        shop.on("GET", "*", Answer(json=[{"id": number, "to": "a@example.com, SF1"} for number in range(records)]))
        with watching_the_loop() as (calls, _):
            assert call("query_order", **ORDER)["result"][0]["to"].count("[") == 2
        return calls.total()

    assert work_for(10_000) < 3 * work_for(1)


def test_a_large_request_leaves_the_loop_early(call):
    line = {"type": "object", "properties": {"$count": {"type": "integer", "default": 1}}}
    schema = {"type": "object", "properties": {"lines": {"type": "array", "items": line}}}
    configure(capabilities=[refund_order(input_schema=schema)])

    small, large = (work_on_loop(call, "success", "refund_order", lines=[{"_count": 2}] * size) for size in (1, 10_000))

    assert large < 10 * small


def test_the_nearest_name_to_an_unknown_one_is_not_sought_on_the_loop(call):
    among_few = work_on_loop(call, "failed", "query_orders")
    configure(capabilities=[query_order(name=f"query_order_{number}") for number in range(30)])

    assert work_on_loop(call, "failed", "query_orders") < 2 * among_few


def test_the_pattern_for_a_long_secret_is_not_compiled_on_the_loop(call):
    with_short = work_on_loop(call, "success", "query_order", **ORDER)
    configure(credentials=[shop_key(secret=token_hex(500))])

    assert work_on_loop(call, "success", "query_order", **ORDER) < 3 * with_short


def test_a_program_is_run_and_masked_off_the_loop(call):
    endpoint = {"service": "echo", "args": ["{order_id}"]}
    configure(
        services=[{"name": "echo", "adapter": "command", "config": {"program": "/bin/echo"}}],
        capabilities=[query_order(name="say", action="read", endpoint_config=endpoint)],
        grants=[grant(resource="echo/*")],
    )

    with watching_the_loop() as (_, blocking):
        assert call("say", **ORDER)["status"] == "success"

    assert blocking <= PLANNED


def test_decrypting_one_calls_outcome_holds_up_no_other(monkeypatch):
    both = threading.Barrier(2, timeout=10)
    monkeypatch.setattr(keyring, "decrypt", lambda *_: b'{"result": %d}' % both.wait())

    with ThreadPoolExecutor(2) as threads:
        results = threads.map(lambda call: call.outcome["result"], [Call(encrypted_outcome=b"") for _ in range(2)])

    assert set(results) == {0, 1}
