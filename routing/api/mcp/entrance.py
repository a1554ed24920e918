"""The HTTP side of `/mcp`: origin, key, limits and exact JSON. The SDK's own transport would round numbers."""

import asyncio
import importlib
import re
from contextlib import suppress
from typing import Any

from django.conf import settings

from reach_base import exact_json
from reach_base.event_loop import in_thread, spawn
from reach_base.problems import InvalidInput, printable
from routing.api.http import BODY_TOO_LARGE, CLIENT_LEFT, Send, refusal_headers, send_json, start_reply, too_large
from routing.api.mcp.exchange import REFUSED, Exchange, Json, Reply, Run, rpc_error, rpc_refusal
from routing.api.waiting import Waiters
from routing.calls import receipts
from routing.calls.errors import Failure, Refusal
from routing.calls.request import malformed

PARSE_ERROR = -32700
# Progress keeps clients and proxies from giving up. The pause doubles from the first to the longest,
# which is under the 5 s for which httpx waits by default.
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 4

_PROTOCOL = "routing.api.mcp.protocol"
_LOOPBACK = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")


class McpEntrance:
    def __init__(self, run: Run, waiters: Waiters) -> None:
        self._run = run
        self._waiters = waiters
        self._protocol: asyncio.Task[Any] | None = None

    async def answer(self, environ: Json, send: Send) -> None:
        if environ["REQUEST_METHOD"] != "POST":
            error = rpc_error(None, REFUSED, "This server keeps no sessions or streams. Use POST.")
            return await _send(send, Reply(405, error, {"Allow": "POST"}))
        exchange = Exchange(environ, self._run, self._waiters)
        try:
            await exchange.do_quickly(_check_origin, exchange)
            await exchange.authenticate()
            await exchange.do_quickly(_read_message, exchange)
        except Refusal as refusal:
            return await _send(send, _refused(exchange, refusal))
        # The SDK takes a second to load, which a server that nobody asks for MCP is spared.
        self._protocol = self._protocol or spawn(in_thread(importlib.import_module, _PROTOCOL))
        protocol = await asyncio.shield(self._protocol)
        if (token := exchange.progress_token) is None:
            reply, streamed = await protocol.serve(exchange), False
        else:
            reply, streamed = await _with_progress(send, asyncio.ensure_future(protocol.serve(exchange)), token)
        with receipts.delivering(exchange.receipt_for if "result" in (reply.body or ()) else "", environ[CLIENT_LEFT]):
            return await (send(_event(reply.body, more=False)) if streamed else _send(send, reply))


def _check_origin(exchange: Exchange) -> None:
    origin = exchange.headers.get("origin")
    if origin is not None and not (_LOOPBACK.fullmatch(origin) or (origin and origin == settings.REACH_PUBLIC_URL)):
        message = f"Pages from {printable(origin)} may not use this server."
        hint = "Connect from outside a browser. If that is this server's address, set REACH_PUBLIC_URL."
        raise Refusal(403, Failure("origin_refused", message, hint, "request"))


def _read_message(exchange: Exchange) -> None:
    if exchange.environ[BODY_TOO_LARGE]:
        raise too_large()
    body = exchange.environ["wsgi.input"].getvalue()
    try:
        exchange.message = exact_json.loads_strict(body, settings.REACH_MAX_REQUEST_DEPTH)
    except InvalidInput as error:
        # If it has an id, the client can tell which request was refused.
        with suppress(InvalidInput):
            exchange.message = exact_json.loads(body)
        raise malformed(*error.problems) from None


def _refused(exchange: Exchange, refusal: Refusal) -> Reply:
    code = PARSE_ERROR if refusal.status == 400 else REFUSED
    return Reply(refusal.status, rpc_refusal(exchange.message, code, refusal), refusal_headers(refusal))


async def _send(send: Send, reply: Reply) -> None:
    await send_json(send, reply.status, reply.body, reply.headers)


async def _with_progress(send: Send, serving: asyncio.Future[Reply], token: str | int) -> tuple[Reply, bool]:
    """Gives the reply, and whether a stream was begun for it. A slow call gets one, with the seconds it has taken."""
    pause = waited = FIRST_PAUSE_SECONDS
    await asyncio.wait([serving], timeout=pause)
    if serving.done():
        return serving.result(), False
    await start_reply(send, 200, {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
    while not serving.done():
        params = {"progressToken": token, "progress": round(waited, 1), "message": "Waiting for the result"}
        await send(_event({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}, more=True))
        await asyncio.wait([serving], timeout=pause)
        waited += pause
        pause = min(waited, LONGEST_PAUSE_SECONDS)
    return serving.result(), True


def _event(message: Json | None, *, more: bool) -> Json:
    event = b"event: message\ndata: %b\n\n" % exact_json.dumps(message)
    return {"type": "http.response.body", "body": event, "more_body": more}
