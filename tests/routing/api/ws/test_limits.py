"""The entrance and the real gate in this process, where its limits can be made small."""

import asyncio

import pytest
from django.test import override_settings

from reach_base import exact_json
from reach_base.store.statements import release_connection
from routing.api.waiting import Waiters
from routing.api.ws import connection, entrance, subscriptions
from routing.api.ws.entrance import PATH, WebSocketEntrance
from tests.support.cast import ORDER, agent_key
from tests.support.http_service import Answer
from tests.support.inline import calls_run_here

SUBSCRIBE = {"type": "subscribe", "capability": "query_order", "params": ORDER}


class Client:
    """Takes one message at a time, as a socket with a full buffer does."""

    def __init__(self, application, key=None):
        self._incoming, self._outgoing = asyncio.Queue(), asyncio.Queue(1)
        headers = [(b"authorization", f"Bearer {key}".encode())] if key else []
        scope = {"path": PATH, "query_string": b"", "headers": headers}
        self._incoming.put_nowait({"type": "websocket.connect"})
        self.served = asyncio.create_task(application(scope, self._incoming.get, self._outgoing.put))

    def send(self, **message):
        self._incoming.put_nowait({"type": "websocket.receive", "text": exact_json.dumps_text(message)})

    async def take(self, count):
        events = [await self._outgoing.get() for _ in range(count)]
        return [exact_json.loads(event["text"]) if "text" in event else event for event in events]


def run(scenario, in_parallel):
    def work_then_release(work):
        try:
            return work()
        finally:
            release_connection()

    application = WebSocketEntrance(lambda work: asyncio.to_thread(work_then_release, work), Waiters())
    # On a thread, as a browser's event loop may be running on this one.
    with calls_run_here():
        in_parallel.submit(asyncio.run, asyncio.wait_for(scenario(application), 30)).result()


@pytest.fixture
def key(shop):
    return agent_key("support")


def test_a_client_that_does_not_read_stops_its_subscription_and_is_dropped(key, shop, in_parallel, monkeypatch):
    monkeypatch.setattr(connection, "SEND_SECONDS", 0.5)
    monkeypatch.setattr(subscriptions, "DEFAULT_INTERVAL", 0)
    shop.on("GET", "*", lambda _: Answer(json=len(shop.requests)))

    async def scenario(application):
        client = Client(application, key)
        await client.take(2)
        client.send(**SUBSCRIBE, id=1)
        await client.served

    run(scenario, in_parallel)

    assert len(shop.requests) == 1 and not subscriptions._live


def test_a_client_that_does_not_authenticate_is_closed(store, in_parallel, monkeypatch):
    monkeypatch.setattr(entrance, "AUTH_SECONDS", 0.01)

    async def scenario(application):
        _, refused, close = await Client(application).take(3)
        assert (refused["http_status"], close["code"]) == (401, 1008)

    run(scenario, in_parallel)


def test_a_process_takes_only_so_many_connections_and_subscriptions(key, in_parallel):
    async def scenario(application):
        client = Client(application, key)
        await client.take(2)
        denial, _ = await Client(application, key).take(2)
        assert denial["status"] == 503 and (b"Retry-After", b"1") in denial["headers"]

        client.send(**SUBSCRIBE, id=1)
        await client.take(2)
        client.send(**SUBSCRIBE, id=2)
        [refused] = await client.take(1)
        assert (refused["id"], refused["error"]["code"]) == (2, "overloaded")

    with override_settings(REACH_MAX_CALLS=1):
        run(scenario, in_parallel)
