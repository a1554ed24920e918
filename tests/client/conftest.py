import inspect

import pytest
from anyio.from_thread import start_blocking_portal
from reach_client import AsyncReach, Reach


class Awaited:
    """An `AsyncReach` that tests can use as they do a `Reach`."""

    def __init__(self, client, loop):
        self._client, self._loop = client, loop

    def __getattr__(self, name):
        def method(*arguments, **keywords):
            result = getattr(self._client, name)(*arguments, **keywords)
            return self._loop.call(lambda: result) if inspect.iscoroutine(result) else Awaited(result, self._loop)

        return method


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def key(support):
    return support.key


@pytest.fixture
def reach(gateway, key):
    with Reach(gateway.url, key) as client:
        yield client


@pytest.fixture(params=["sync", "async"])
def connect(request, gateway, key):
    """Makes a client of either kind."""
    clients = []

    def make(url=gateway.url, key=key, **settings):
        sync = request.param == "sync"
        clients.append(Reach(url, key, **settings) if sync else Awaited(AsyncReach(url, key, **settings), loop))
        return clients[-1]

    # On a thread of its own, as Playwright may be running a loop on this one.
    with start_blocking_portal() as loop:
        yield make
        for client in clients:
            client.close()
