"""`execute_async` waits for a service without a thread, and takes one for work that would hold up other calls."""

import asyncio
import gzip
import threading
from contextlib import closing

import anyio.to_thread
import pytest

from reach_base import event_loop, exact_json
from reach_base.deadline import Deadline
from reach_base.reply_limits import limits
from registry.adapters.base import Attempt, Limits, Login, Reply
from registry.adapters.http import HttpAdapter
from tests.support.http_service import Answer

POST = {"method": "POST", "path": "/x"}
ROWS = [{"id": number} for number in range(20_000)]


def attempt(endpoint=POST, params=None, login=None):
    return Attempt(endpoint, params or {}, Deadline.after(30), endpoint is not POST, login)


def test_calls_wait_for_their_service_without_a_thread(service, adapter_for, monkeypatch):
    adapter, login = adapter_for(), Login("bearer", {}, "hunter2")
    adapter.execute(attempt(login=login))
    everyone = threading.Barrier(50, timeout=30)
    service.on("*", "*", lambda _: Answer(json=everyone.wait()))
    monkeypatch.delattr(anyio.to_thread, "run_sync")

    async def together():
        return await asyncio.gather(*(adapter.execute_async(attempt(login=login)) for _ in range(50)))

    assert sorted(reply.value for reply in event_loop.run(together())) == list(range(50))


def test_a_subclass_that_overrides_only_execute_is_not_bypassed(service):
    class Wrapping(HttpAdapter):
        def execute(self, attempt):
            return Reply({"wrapped": super().execute(attempt).value})

    service.on("*", "*", Answer(json=7))

    with closing(Wrapping({"base_url": service.url}, Limits())) as adapter:
        assert event_loop.run(adapter.execute_async(attempt())).value == {"wrapped": 7}


@pytest.mark.parametrize("endpoint", [POST, {"path": "/x", "pages": {"by": "link"}}])
def test_a_large_request_and_reply_are_written_and_parsed_off_the_loop(service, adapter_for, monkeypatch, endpoint):
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    service.on("*", "*", Answer(body=gzip.compress(exact_json.dumps(ROWS)), headers=headers))
    on_loop = []
    for name in ("dumps", "loads"):
        work = getattr(exact_json, name)
        monkeypatch.setattr(
            exact_json, name, lambda value, work=work: on_loop.append(event_loop.on_loop()) or work(value)
        )

    with limits.share("service", Deadline.after(30)):
        reply = adapter_for().execute(attempt(endpoint, {"rows": ROWS} if endpoint is POST else {}))

    assert (reply.value, set(on_loop)) == (ROWS, {False})
