"""Watches what the event loop really does during calls, whether or not that code has said that it blocks."""

import socket
import sys
from collections import Counter
from contextlib import contextmanager
from time import sleep

import pytest
from django.conf import settings

from reach_base import event_loop
from routing.calls.errors import Refusal
from tests.support.cast import ORDER, REFUND, configure, query_order
from tests.support.gate_calls import calling
from tests.support.http_service import Answer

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


@pytest.fixture
def call(shop):
    with calling({}) as through_the_gate:
        through_the_gate("query_order", **ORDER)  # Modules are loaded at their first use.
        yield through_the_gate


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
        statuses += [call("query_order", **ORDER)["status"], call("refund_order", **REFUND)["status"]]
        with pytest.raises(Refusal):
            call("refund_order", **REFUND)

    assert statuses == ["success", "success", "failed", "unknown"]
    assert blocking <= PLANNED


def test_a_large_reply_takes_little_more_of_the_loop_than_a_small_one(call, shop):
    configure(capabilities=[query_order(mask=[{"preset": "emails"}, {"pattern": r"SF\d+"}])])

    def work_on_loop(records):
        shop.on("GET", "*", Answer(json=[{"id": number, "to": "a@example.com, SF1"} for number in range(records)]))
        with watching_the_loop() as (calls, _):
            assert call("query_order", **ORDER)["result"][0]["to"].count("[") == 2
        return calls.total()

    assert work_on_loop(10_000) < 3 * work_on_loop(1)
