from contextlib import suppress
from decimal import Decimal

import pytest
from websockets import ConnectionClosed

from audit.models import Entry
from reach_base import exact_yaml
from registry.models import Grant
from registry.pauses import pause, resume
from tests.support.cast import HOST, configure, grant
from tests.support.contract_calls import everything_stored
from tests.support.programs import wait_until
from tests.support.samples import samples
from tests.support.sockets import open_socket
from tests.support.subjects import SECRET
from tests.support.websocket_service import run_websocket_service

SKU = {"sku": "A-1"}
[MANIFEST] = samples("adapters/websocket.md", "yaml")


@pytest.fixture
def prices(support, monkeypatch):
    """The manual's example."""
    monkeypatch.setenv("PRICES_KEY", SECRET)
    with run_websocket_service() as service:
        manifest = exact_yaml.load_all(MANIFEST.replace("wss://prices.example.com", service.url).encode())[0]
        configure(**manifest, grants=[grant(resource="prices/*")])
        service.feed = manifest["capabilities"][1]
        yield service


def listen(socket, prices):
    asked = len(prices.messages)
    id_ = socket.subscribe("price_changes", SKU)
    assert socket.next(id_)["type"] == "listening"
    wait_until(lambda: len(prices.messages) > asked)
    return id_


def test_a_plain_call_gets_a_reply_or_a_feeds_first_message(support, prices, in_parallel):
    assert support.call("quote", SKU)["result"] == {"do": "quote", "sku": "A-1"}

    first = in_parallel.submit(support.call, "price_changes", SKU)
    wait_until(lambda: len(prices.messages) == 2)
    prices.push({"type": "hello"}, {"price": 5})

    assert first.result()["result"] == {"price": 5}


def test_every_pushed_message_is_a_recorded_call_and_is_masked_and_shaped(socket, prices):
    shaping = {"mask": ["buyer"], "rename": {"price": "amount"}, "output_schema": {"required": ["amount"]}}
    configure(capabilities=[prices.feed | shaping])
    id_ = listen(socket, prices)
    amounts = [Decimal("12345678901234567.10"), 2, 2, *range(10)]

    prices.push({"type": "hello"}, *({"price": amount, "buyer": "Quill", "echo": SECRET} for amount in amounts))

    updates = [socket.next(id_) for _ in amounts]
    assert [str(update["result"]["amount"]) for update in updates] == list(map(str, amounts))
    assert "Quill" not in str(updates) + everything_stored() and SECRET not in str(updates) + everything_stored()
    recorded = Entry.objects.filter(kind="call", capability="price_changes", status="success")
    assert recorded.filter(task_id__in=[update["task_id"] for update in updates]).count() == len(amounts)
    assert recorded.count() == len(amounts) + 1 and prices.messages == [{"do": "follow", **SKU}]


def test_a_rate_limit_delays_messages_and_loses_none(socket, prices):
    configure(capabilities=[prices.feed | {"rate_limit": {"capacity": 1, "refill_per_sec": 10}}])
    id_ = listen(socket, prices)

    prices.push(*({"price": price} for price in range(4)))

    seen = []
    while len(seen) < 4:
        update = socket.next(id_)
        assert update["status"] == "success" or update["error"]["code"] == "rate_limited"
        seen += [update["result"]["price"]] if update["result"] else []
    assert seen == [0, 1, 2, 3]


def test_a_bad_message_and_a_broken_feed_are_reported_and_it_is_opened_again(socket, prices):
    id_ = listen(socket, prices)

    prices.push(b"not json", {"price": 1})
    prices.listeners[0].close(1012, f"restarting for {SECRET}")

    bad, good, cut, again = (socket.next(id_) for _ in range(4))
    assert (bad["error"]["code"], good["result"]) == ("unexpected_reply", {"price": 1})
    assert (cut["error"]["code"], cut["error"]["upstream"]["body"]) == ("feed_interrupted", "restarting for [redacted]")
    assert again["type"] == "listening"


def test_a_silent_feed_follows_a_change_of_credential_and_is_closed_by_a_pause_or_a_revocation(socket, prices):
    id_ = listen(socket, prices)

    configure(credentials=[{"name": "prices-key", "service": "prices", "type": "bearer", "secret": f"{SECRET}-2"}])
    assert socket.next(id_)["type"] == "listening"
    assert prices.handshakes[-1].headers["Authorization"] == f"Bearer {SECRET}-2"

    pause(HOST, "service", "prices")
    assert socket.next(id_)["error"]["code"] == "paused"
    wait_until(lambda: not prices.listeners)
    resume(HOST, "service", "prices")
    assert socket.next(id_)["type"] == "listening"

    configure(delete=Grant.objects.all())
    assert socket.next(id_).outcome == (403, "denied", "not_granted")
    wait_until(lambda: not prices.listeners)


def test_a_message_pushed_right_after_a_revocation_is_not_delivered(socket, prices):
    id_ = listen(socket, prices)
    [listener] = prices.listeners

    configure(delete=Grant.objects.all())
    with suppress(ConnectionClosed):
        listener.send('{"price": 1}')

    assert socket.next(id_).outcome == (403, "denied", "not_granted")


def test_a_feed_is_closed_with_its_subscription_or_connection(gateway, support, prices):
    with open_socket(gateway.url, support.key) as socket:
        first, _ = listen(socket, prices), listen(socket, prices)
        socket.ask("unsubscribe", id=first)
        wait_until(lambda: len(prices.listeners) == 1)

    wait_until(lambda: not prices.listeners)


def test_a_login_message_is_a_credential_like_any_other(support, prices):
    config = {"message": {"do": "login", "token": "{secret}"}, "success_when": "result.ok"}
    login = {"name": "prices-key", "service": "prices", "type": "login_message", "secret": SECRET, "config": config}
    configure(
        services=[{"name": "prices", "adapter": "websocket", "config": {"base_url": f"{prices.url}/open"}}],
        credentials=[login],
    )

    assert support.call("quote", {"sku": SECRET})["result"] == {"do": "quote", "sku": "[redacted]"}
    assert prices.messages[0] == {"do": "login", "token": SECRET}
