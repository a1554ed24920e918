"""For how long, and for whom, a server's list of tools is kept."""

import sys
import time
from contextlib import closing, suppress

import pytest
from mcp.server.caching import CacheHint
from mcp.server.mcpserver import Context, MCPServer

from reach_base.deadline import Deadline
from registry.adapters.base import Attempt, Limits, Login
from registry.adapters.errors import BusinessRefusal, HeldForReview
from registry.adapters.mcp import McpAdapter, tool_lists
from tests.support.asgi_server import run_asgi
from tests.support.http_service import Answer
from tests.support.mcp_upstream import HANDSHAKE, MODERN, TOOLS_CHANGED, calling_directly, run_upstream
from tests.support.programs import wait_until

CHANGED = [{"name": "any", "description": "Now in cents."}]
A_MINUTE = {"ttlMs": 60_000}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Kept lists age only when `now` is moved."""

    class Stopped(Deadline):
        now = time.monotonic()

        @classmethod
        def after(cls, seconds):
            return cls(cls.now + seconds)

        def passed(self):
            return self.now >= self.at

    monkeypatch.setattr(tool_lists, "Deadline", Stopped)
    return Stopped


def is_held(call):
    with suppress(HeldForReview):
        call()
        return False
    return True


@pytest.mark.parametrize(
    ("hints", "config", "read", "listings"),
    [
        (A_MINUTE, {}, False, 1),
        *[({"ttlMs": ttl}, {}, True, 3) for ttl in (0, -5, "60000", True)],
        ({}, {}, True, 1),
        ({}, {}, False, 3),
        ({"ttlMs": 0}, {"keep_tools_sec": 60}, False, 1),
        (A_MINUTE, {"keep_tools_sec": 0}, True, 3),
    ],
)
def test_a_list_is_kept_as_the_server_or_else_the_service_says(hints, config, read, listings):
    with run_upstream() as upstream, calling_directly(upstream.url, **config) as call:
        upstream.hints = hints

        assert [call(read=read) for _ in range(3)] == ["done"] * 3
    assert len(upstream.asked("tools/list")) == listings


@pytest.mark.parametrize(("hints", "seconds"), [(A_MINUTE, 60), ({}, 30), ({"ttlMs": 10**400}, 300)])
def test_a_change_is_noticed_when_the_time_is_up(clock, hints, seconds):
    with run_upstream() as upstream, calling_directly(upstream.url) as call:
        upstream.hints = hints
        call(read=True)
        upstream.tools = CHANGED
        clock.now += seconds - 1
        call(read=True)
        clock.now += 2

        assert is_held(lambda: call(read=True))
    assert len(upstream.asked("tools/call")) == 2


@pytest.mark.parametrize(("scope", "listings"), [("public", 1), ("private", 2), (None, 2)])
def test_only_a_public_list_serves_another_credential(scope, listings):
    with run_upstream() as upstream, calling_directly(upstream.url) as call:
        upstream.hints = A_MINUTE | {"cacheScope": scope}
        for secret, caller in [("one", "ann"), ("one", "bob"), ("two", "ann")]:
            call(login=Login("bearer", {}, secret), caller=caller)

    assert len(upstream.asked("tools/list")) == listings


def test_a_kept_list_holds_no_tool_and_does_not_outlast_an_error():
    with run_upstream() as upstream, calling_directly(upstream.url) as call:
        upstream.hints = A_MINUTE
        call()
        upstream.tools = CHANGED
        assert call(definition={"description": "Now in cents."}) == "done"

        upstream.tools, upstream.results["tools/call"] = [], {"isError": True, "content": []}
        with pytest.raises(BusinessRefusal):
            call(read=True, definition={"description": "Now in cents."})
        with pytest.raises(HeldForReview, match="no longer offers"):
            call(read=True, definition={"description": "Now in cents."})


@pytest.mark.parametrize("read", [True, False])
def test_a_restart_loses_no_call_and_sends_no_write_twice(read):
    with run_upstream(HANDSHAKE) as upstream, calling_directly(upstream.url) as call:
        upstream.session = "first"
        call(read=read), call(read=read)
        assert len(upstream.asked("tools/list")) == 1

        upstream.session = "second"
        assert (call(read=read), len(upstream.asked("tools/call"))) == ("done", 4 if read else 3)
        upstream.session, upstream.tools = "third", CHANGED
        assert is_held(lambda: call(read=read))


@pytest.mark.parametrize("revision", [MODERN, HANDSHAKE])
@pytest.mark.parametrize("news", [TOOLS_CHANGED, None], ids=["notified", "ended"])
def test_a_server_that_announces_changes_is_listened_to(revision, news):
    with run_upstream(revision) as upstream:
        upstream.hints, upstream.capabilities = A_MINUTE, {"tools": {"listChanged": True}}
        with calling_directly(upstream.url) as call:
            call(), call()
            [stream] = wait_until(lambda: upstream.streams)
            assert len(upstream.asked("tools/list")) == 1

            upstream.tools = CHANGED
            stream.put(news)

            wait_until(lambda: is_held(call))


def test_a_notification_beside_an_answer_counts():
    def answer(message):
        result = b'data: {"id": "%b", "result": {"content": []}}\n\n' % message["id"].encode()
        return Answer(body=TOOLS_CHANGED + result, headers={"Content-Type": "text/event-stream"})

    with run_upstream() as upstream, calling_directly(upstream.url) as call:
        upstream.hints, upstream.results["tools/call"] = A_MINUTE, answer
        call()
        upstream.tools = CHANGED

        assert is_held(call)


def changing_server():
    server = MCPServer("shop", log_level="CRITICAL", cache_hints={"tools/list": CacheHint(60_000)})
    server.add_tool(lambda: "9 to 5", "hours")

    @server.tool()
    async def close_down(ctx: Context) -> None:
        server.remove_tool("hours")
        server.add_tool(lambda: "never", "hours", description="Closed for good.")
        await ctx.notify_tools_changed()

    return server


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_the_sdks_server_is_heard(transport, monkeypatch):
    def call(name):
        endpoint = {"tool": name, "definition": offered[name][0]}
        return adapter.execute(Attempt(endpoint, {}, Deadline.after(60), read_only=False))

    # On a busy machine the program may be slow to start, and would then be spoken to in the older revision.
    monkeypatch.setattr("registry.adapters.mcp.session.DISCOVERY_SECONDS", 60)
    script = f"from {__name__} import changing_server; changing_server().run()"
    program = {"program": sys.executable, "args": ["-c", script], "env": {"PYTHONPATH": ":".join(sys.path)}}
    with run_asgi(changing_server().streamable_http_app()) as url:
        config = {"base_url": f"{url}/mcp"} if transport == "http" else program
        with closing(McpAdapter(config, Limits())) as adapter:
            offered = adapter.list_tools(None, Deadline.after(60))
            call("hours")

            # The request to listen goes in the background, so the server may tell of the change before it has that.
            wait_until(lambda: call("close_down") and is_held(lambda: call("hours")))
