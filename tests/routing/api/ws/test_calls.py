from decimal import Decimal

import pytest
from websockets.exceptions import ConnectionClosed

from audit.models import Entry
from routing.api.ws.entrance import MAX_OPEN
from routing.calls.models import Call
from tests.support.cast import ORDER, REFUND, SHOP_SECRET, configure, refund_order
from tests.support.http_service import Answer
from tests.support.sockets import open_socket


def test_a_result_is_the_envelope_that_rest_gives_with_exact_values_and_no_secret(socket, support, shop):
    amount = Decimal("12345678901234567.10")
    shop.on("POST", "/refunds", lambda it: Answer(json=[it.json()["amount"], 2**53 + 3, it.headers["X-API-Key"]]))

    answer = socket.call("refund_order", REFUND | {"amount": amount}, id="mine")

    assert answer == {"type": "result", "id": "mine", **support.task(answer)}
    assert [str(value) for value in answer["result"]] == [str(amount), "9007199254740995", "[redacted]"]
    assert shop.requests[0].headers["X-API-Key"] == SHOP_SECRET


def test_a_slow_call_holds_up_no_other(socket, shop, held):
    shop.on("POST", "/refunds", held)
    slow = socket.send("call", capability="refund_order", params=REFUND)
    held.wait_for()

    quick = [socket.send("call", capability="query_order", params={"order_id": str(number)}) for number in range(5)]

    assert {socket.next(id_)["status"] for id_ in quick} == {"success"} and not socket.unread
    held.release()
    assert socket.finished(socket.next(slow))["status"] == "success"


def test_a_client_that_gives_up_stays_connected_and_repeats_a_payment_pays_once(socket, shop, held):
    shop.on("POST", "/refunds", held)
    abandoned = socket.send("call", capability="refund_order", params=REFUND)
    held.wait_for()
    held.release()
    first = socket.finished(socket.next(abandoned))

    repeat = socket.call("refund_order", REFUND)

    assert repeat.outcome == (409, "failed", "duplicate_write")
    assert (repeat["error"]["earlier"]["task_id"], len(shop.requests)) == (first["task_id"], 1)
    assert socket.finished(socket.call("refund_order", REFUND, request_id="meant"))["status"] == "success"
    assert len(shop.requests) == 2


def test_each_status_of_a_call_is_pushed(socket, shop, held, approver):
    configure(capabilities=[refund_order(requires_approval=True)])
    shop.on("POST", "/refunds", held)
    asked = socket.call("refund_order", REFUND)
    assert asked.outcome == (202, "awaiting_approval", None)

    approver().decide(asked)

    while (status := socket.next(asked["id"])["status"]) != "running":
        assert status == "queued"
    held.release()
    assert socket.next(asked["id"]).outcome == (200, "success", None)


def test_a_call_outlives_its_connection_and_is_found_again_from_another(gateway, support, shop, held):
    shop.on("POST", "/refunds", held)
    with open_socket(gateway.url, support.key) as first:
        first.send("call", capability="refund_order", params=REFUND, request_id="r-1")
        held.wait_for()

    with open_socket(gateway.url, support.key) as second:
        repeated = second.call("refund_order", REFUND, request_id="r-1")
        watched = second.ask("watch", task_id=repeated["task_id"])
        assert repeated.outcome == watched.outcome == (202, "running", None)
        held.release()
        assert second.finished(repeated)["status"] == second.finished(watched)["status"] == "success"
    assert len(shop.requests) == 1


def test_only_the_agent_that_made_a_call_watches_or_cancels_it(gateway, socket, stranger, ask, shop):
    task_id = ask()["task_id"]
    watched = socket.ask("watch", task_id=task_id)

    with open_socket(gateway.url, stranger.key) as other:
        for refused in (other.ask("watch", task_id=task_id), other.ask("cancel", task_id=task_id)):
            assert refused.outcome == (404, "failed", "no_such_task")
            assert refused["error"]["side_effect"] == "unknown"

    assert socket.ask("cancel", task_id=task_id).outcome == (200, "cancelled", "cancelled")
    assert socket.finished(watched)["status"] == "cancelled" and not shop.requests


def test_a_malformed_message_is_refused_under_its_id_and_the_connection_goes_on(socket, shop):
    call = '{"type": "call", "id": 7, "capability": "query_order", %s}'
    cases = [
        ("not json", None, "is not valid JSON"),
        (b"\xff\xfe", None, "is not UTF-8"),
        ("[" * 100_000, None, "nested too deeply"),
        ("[]", None, "body"),
        ('{"type": "cal", "id": 7}', 7, "type"),
        ('{"type": ["call"], "id": 7}', 7, "type"),
        ('{"type": "call", "capability": "query_order"}', None, "id"),
        ('{"type": "call", "id": true, "capability": "query_order"}', None, "id"),
        ('{"type": "call", "id": 1.0, "capability": "query_order"}', None, "id"),
        (call % '"param": {}', 7, "params"),
        (call % '"params": {"order_id": "A", "order_id": "B"}', 7, "is given twice"),
        (call % r'"params": {"order_id": "\u0000"}', 7, "NUL"),
        ('{"type": "subscribe", "id": 7, "capability": "query_order", "interval_sec": 0}', 7, "interval_sec"),
        ('{"type": "subscribe", "id": 7, "capability": "query_order", "request_id": "r"}', 7, "request_id"),
    ]
    for message, id_, words in cases:
        socket.wire.send(message)
        refused = socket.next(id_)
        assert refused.outcome == (400, "failed", "malformed_request") and words in refused["error"]["message"]

    assert Entry.objects.filter(kind="refusal", agent="support").count() == len(cases)
    assert not shop.requests and socket.call("query_order", ORDER)["status"] == "success"


def test_a_message_over_the_limit_closes_the_connection_and_makes_no_call(socket):
    with pytest.raises(ConnectionClosed):
        socket.call("query_order", {"order_id": "x" * 1024 * 1024})

    assert not Call.objects.exists()


def test_open_requests_are_limited_and_each_has_an_id_of_its_own(socket, ask):
    task_id = ask()["task_id"]
    ids = [socket.send("watch", task_id=task_id) for _ in range(MAX_OPEN)]

    socket.send("call", id=ids[0], capability="query_order", params=ORDER)
    assert socket.next(None).outcome == (400, "failed", "malformed_request")
    assert socket.call("query_order", ORDER).outcome == (429, "failed", "too_many_open")

    socket.ask("cancel", task_id=task_id)
    assert {socket.finished(socket.next(id_))["status"] for id_ in ids} == {"cancelled"}
    assert socket.call("query_order", ORDER)["status"] == "success"
