"""An upstream MCP server over HTTP whose every answer can be scripted, for what no SDK will do."""

import queue
from contextlib import closing, contextmanager

from reach_base.deadline import Deadline
from registry.adapters.base import Attempt, Limits
from registry.adapters.mcp import McpAdapter
from tests.support.http_service import Answer, run_http_service

MODERN, HANDSHAKE = "2026-07-28", "2025-11-25"
TOOLS_CHANGED = b'data: {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}\n\n'


class Upstream:
    """`results` has, by method, a result, a whole answer of the HTTP service, or a function of the message."""

    def __init__(self, service, revision, path):
        self.service, self.url = service, service.url + path
        self.tools, self.hints, self.capabilities = [{"name": "any"}], {}, {}
        # Set for a server of the older revision that keeps sessions. It knows only the present one.
        self.session = None
        self.streams = []
        self.results = {
            "initialize": lambda _: {"protocolVersion": HANDSHAKE, "capabilities": self.capabilities},
            "ping": {},
            "tools/list": lambda _: {"tools": self.tools, **self.hints},
            "tools/call": {"content": [{"type": "text", "text": "done"}]},
            "subscriptions/listen": self._stream,
        }
        if revision == MODERN:
            self.results["server/discover"] = lambda _: {
                "supportedVersions": [MODERN],
                "capabilities": self.capabilities,
            }
        service.on("POST", path, self._respond)
        service.on("GET", path, self._stream)

    def asked(self, method):
        return [each for each in self.service.requests if each.body and each.json().get("method") == method]

    def _stream(self, _):
        self.streams.append(pieces := queue.SimpleQueue())
        return Answer(body=iter(pieces.get, None), headers={"Content-Type": "text/event-stream"})

    def _respond(self, request):
        message = request.json()
        if message["method"] != "initialize" and request.headers.get("Mcp-Session-Id") != self.session:
            return Answer(status=400, json={"id": message.get("id"), "error": {"code": -32000}})
        if message["method"] not in self.results:
            unknown = Answer(json={"id": message.get("id"), "error": {"code": -32601}})
            return unknown if "id" in message else Answer(status=202)
        result = self.results[message["method"]]
        result = result(message) if callable(result) else result
        if not isinstance(result, dict):
            return result
        return Answer(json={"id": message["id"], "result": result}, headers={"Mcp-Session-Id": self.session})


@contextmanager
def run_upstream(revision=MODERN, path="/mcp"):
    with run_http_service() as service:
        upstream = Upstream(service, revision, path)
        try:
            yield upstream
        finally:
            for pieces in upstream.streams:
                pieces.put(None)


@contextmanager
def calling_directly(url, **config):
    """Gives a function that makes one attempt at the tool `any`."""

    def call(*, read=False, definition=None, **about):
        endpoint = {"tool": "any", "definition": definition or {}}
        return adapter.execute(Attempt(endpoint, {}, Deadline.after(30), read, **about)).value

    with closing(McpAdapter({"base_url": url, **config}, Limits())) as adapter:
        yield call
