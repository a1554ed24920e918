"""The server process: routes requests to the API or the pages, and runs the background threads."""

import asyncio
import gc
import signal
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from django.conf import settings

from reach_base import event_loop
from reach_site import background, bridge
from reach_site.bridge import Bridge, Message, Receive, Send
from routing.api.http import CLIENT_LEFT
from routing.api.mcp.entrance import McpEntrance
from routing.api.rest.call_entrance import answer_call
from routing.api.waiting import Waiters
from routing.api.ws.entrance import WebSocketEntrance
from routing.calls import receipts
from routing.calls.gate import slow_calls
from routing.files.reading import FileLost

PAGE_THREADS = 32
# Left for refusals and polls when every call that a process may run is running.
SPARE_THREADS = 32
# How many new objects start a garbage collection. The calls in flight alone keep more than Python's default alive.
YOUNG_OBJECTS = 10_000


class Application:
    """The ASGI application. It sends each request to MCP, the REST API, a WebSocket session or the pages."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._api = Bridge(
            bridge.api_handler, settings.REACH_MAX_CALLS + SPARE_THREADS, settings.REACH_MAX_REQUEST_BYTES
        )
        pages = bridge.PageHandler()
        self._pages = Bridge(pages, PAGE_THREADS, settings.DATA_UPLOAD_MAX_MEMORY_SIZE)
        self._uploads = bridge.UploadBridge(pages, self._pages)
        # Threads of their own, so that a busy server is not mistaken for a dead one.
        self._probes = Bridge(bridge.api_handler, PAGE_THREADS, 0)
        self._waiters = Waiters()
        self._mcp = McpEntrance(self._api.run, self._waiters)
        self._sockets = WebSocketEntrance(self._api.run, self._waiters)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._handle_lifespan(receive, send)
        elif scope["type"] == "websocket":
            await self._sockets(scope, receive, send)
        else:
            # A download whose file goes meanwhile ends short of its length, which tells the client.
            with suppress(bridge.ClientGone, FileLost):
                await self._answer(scope, receive, send)

    async def _answer(self, scope: Message, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if (scope["method"], path) == ("POST", "/v1/call"):
            await answer_call(await self._api.read_and_watch(scope, receive), self._waiters, send)
        elif path in ("/mcp", "/mcp/"):
            await self._mcp.answer(await self._api.read_and_watch(scope, receive), send)
        elif (scope["method"], path) == ("POST", "/v1/files"):
            await self._answer_upload(scope, receive, send)
        elif path.startswith("/v1/"):
            await self._answer_api(await self._api.read_and_watch(scope, receive), receive, send)
        else:
            chosen = self._probes if path in ("/healthz", "/readyz", "/metrics") else self._pages
            chosen = self._uploads if (scope["method"], path) == ("POST", bridge.UPLOAD_PATH) else chosen
            await chosen.send(await chosen.respond(scope, receive), receive, send)

    async def _answer_api(self, environ: Message, receive: Receive, send: Send) -> None:
        response = await self._api.run(partial(bridge.api_handler, environ))
        if wait := getattr(response, "wait", None):
            await self._waiters.wait(wait.task_id, wait.seconds, until_held=wait.until_held)
            response = await self._api.run(wait.then)
        told = "" if environ["REQUEST_METHOD"] == "HEAD" else getattr(response, "receipt_for", "")
        with receipts.delivering(told, environ[CLIENT_LEFT]):
            await self._api.send(response, receive, send)

    async def _answer_upload(self, scope: Message, receive: Receive, send: Send) -> None:
        """Have the view accept the file, and only then read it."""
        response = await self._api.run(partial(bridge.api_handler, bridge.upload_environ(scope)))
        if upload := getattr(response, "upload", None):
            response = await upload.receive(bridge.body_of(receive), self._api.run)
        await self._api.send(response, receive, send)

    async def _handle_lifespan(self, receive: Receive, send: Send) -> None:
        """Handle ASGI's lifespan: start the background work, and stop it at shutdown."""
        await receive()
        running = ExitStack()
        running.enter_context(event_loop.adopted())
        await asyncio.to_thread(running.enter_context, background.of_server(self._url))
        self._waiters.start()
        gc.set_threshold(YOUNG_OBJECTS)
        # What is loaded by now stays, and looking through it would stop every call for a tenth of a second.
        gc.freeze()
        self._release_waiters_on_exit()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await slow_calls.drain()
        await asyncio.to_thread(running.close)
        await send({"type": "lifespan.shutdown.complete"})

    def _release_waiters_on_exit(self) -> None:
        """Answer waiting requests as soon as a signal comes. ASGI announces a shutdown only after they have ended."""

        def release_then(uvicorn_handler: Any, *args: Any) -> None:
            self._waiters.close()
            uvicorn_handler(*args)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, partial(release_then, signal.getsignal(number)))
