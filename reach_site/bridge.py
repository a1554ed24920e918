"""Runs synchronous Django under an ASGI server, with one thread hop a request.

Django's own ASGI handler and asgiref's adapter hop several times, and write large bodies, which may hold secrets, to
temporary files. a2wsgi holds a thread while a slow client sends its body, and does not tell when a client has left.
"""

import asyncio
import io
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import lru_cache
from typing import Any

from django.conf import settings
from django.core.exceptions import BadRequest
from django.core.handlers.base import BaseHandler
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.urls import Resolver404, ResolverMatch, resolve

from reach_base.event_loop import in_thread, own_threads
from reach_site.console.submissions import stay_on_page
from routing.api.http import BODY_TOO_LARGE, CLIENT_LEFT, UPLOAD_LENGTH, UPLOAD_TYPE
from routing.api.rest.base import internal_error, no_such_route

logger = logging.getLogger(__name__)

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
UPLOAD_PATH = "/admin/import/"
# Reading a large description takes many times its size in memory.
UPLOAD_THREADS = 4


class ClientGone(Exception):
    """The client closed its connection before the request was read or the reply was sent."""


class PageHandler(BaseHandler):
    """Answers a request for a page through Django's middleware."""

    def __init__(self) -> None:
        self.load_middleware()

    def __call__(self, environ: Message) -> HttpResponseBase:
        try:
            request = WSGIRequest(environ)
        except (ValueError, BadRequest):
            return HttpResponse("The Content-Type cannot be read.", content_type="text/plain", status=400)
        if environ[BODY_TOO_LARGE]:
            refusal = HttpResponse("The form is too large.", content_type="text/plain", status=413)
            return stay_on_page(request, refusal) or refusal
        return self.get_response(request)


def api_handler(environ: Message) -> HttpResponseBase:
    """Without Django's handler and middleware: the API has no sessions, cookies or redirects."""
    request = WSGIRequest(environ | {"CONTENT_TYPE": "application/json"})
    if not (route := _api_route(request.path_info)):
        return no_such_route()
    try:
        response = route.func(request, **route.kwargs)
        return response.render() if hasattr(response, "render") else response
    except Exception:
        logger.exception("%s failed unexpectedly", route.route)
        return internal_error()


@lru_cache(maxsize=64)
def _api_route(path: str) -> ResolverMatch | None:
    try:
        return resolve(path, "routing.api.rest.urls")
    except Resolver404:
        return None


class Bridge:
    """Reads requests from ASGI, has a handler answer each on a thread, and sends the replies.

    At most `threads` are handled at once, and no more than `max_body` bytes of a request are read.
    """

    def __init__(self, handler: Callable[[Message], HttpResponseBase], threads: int, max_body: int) -> None:
        self._handler = handler
        self._threads = asyncio.Semaphore(threads)
        self._max_body = max_body

    async def respond(self, scope: Message, receive: Receive) -> HttpResponseBase:
        environ = await self.read(scope, receive)
        return await self.run(lambda: self._handler(environ))

    async def read(self, scope: Message, receive: Receive) -> Message:
        """Read the request into a WSGI environ."""
        environ = _environ(scope)
        body = await self._read_body(environ, receive)
        environ |= {"wsgi.input": io.BytesIO(body or b""), "CONTENT_LENGTH": str(len(body or b""))}
        environ[BODY_TOO_LARGE] = body is None
        return environ

    async def read_and_watch(self, scope: Message, receive: Receive) -> Message:
        """Like `read`, and also watch for the client to leave before it has the reply."""
        environ = await self.read(scope, receive)
        # Asking for more of a body that is too large would invite the client to send it.
        environ[CLIENT_LEFT] = None if environ[BODY_TOO_LARGE] else asyncio.ensure_future(_disconnect(receive)).done
        return environ

    async def run(self, work: Callable[[], Any]) -> Any:
        async with self._threads:
            with own_threads():
                return await in_thread(work)

    async def send(self, response: Any, receive: Receive, send: Send) -> None:
        headers = [*response.items(), *(("Set-Cookie", c.OutputString()) for c in response.cookies.values())]
        if not response.streaming and "Content-Length" not in response:
            headers.append(("Content-Length", str(len(response.content))))
        encoded = [(name.encode("ascii"), value.encode("latin-1")) for name, value in headers]
        await send({"type": "http.response.start", "status": response.status_code, "headers": encoded})
        if response.streaming:
            await self._stream(response, receive, send)
        await send({"type": "http.response.body", "body": b"" if response.streaming else response.content})

    async def _stream(self, response: Any, receive: Receive, send: Send) -> None:
        chunks = iter(response)
        # Sending to a client that has left does nothing, and raises nothing. Only this tells.
        gone = asyncio.ensure_future(_disconnect(receive))
        try:
            while (chunk := await self.run(lambda: next(chunks, None))) is not None:
                if gone.done():
                    raise ClientGone
                if chunk:
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
        finally:
            gone.cancel()
            await self.run(response.close)

    async def _read_body(self, environ: Message, receive: Receive) -> bytes | None:
        """The body, or None as soon as it is known to be too large."""
        if int(environ.get("CONTENT_LENGTH", 0)) > self._max_body:
            return None
        body = bytearray()
        while True:
            message = await _more_body(receive)
            body += message.get("body", b"")
            if len(body) > self._max_body:
                return None
            if not message.get("more_body"):
                return bytes(body)


async def _more_body(receive: Receive) -> Message:
    if (message := await receive())["type"] == "http.disconnect":
        raise ClientGone
    return message


async def body_of(receive: Receive) -> AsyncIterator[bytes]:
    while True:
        message = await _more_body(receive)
        yield message.get("body", b"")
        if not message.get("more_body"):
            return


def upload_environ(scope: Message) -> Message:
    """Make the environ of a request whose body is left for `body_of`."""
    environ = _environ(scope)
    length = environ.pop("CONTENT_LENGTH", None)
    about = {UPLOAD_LENGTH: length and int(length), UPLOAD_TYPE: environ.get("CONTENT_TYPE", "")}
    return environ | about | {"wsgi.input": io.BytesIO()}


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _environ(scope: Message) -> Message:
    host, port = scope.get("server") or ("localhost", 0)
    environ = {
        "REQUEST_METHOD": scope["method"],
        "PATH_INFO": scope["path"].encode().decode("latin-1"),
        "QUERY_STRING": scope["query_string"].decode("latin-1"),
        "SERVER_NAME": host,
        "SERVER_PORT": str(port),
        "REMOTE_ADDR": (scope.get("client") or [""])[0],
        "wsgi.url_scheme": scope["scheme"],
    }
    for raw_name, raw_value in scope["headers"]:
        if name := _environ_name(raw_name):
            value = raw_value.decode("latin-1")
            separator = "; " if name == "HTTP_COOKIE" else ","
            environ[name] = f"{environ[name]}{separator}{value}" if name in environ else value
    return environ


@lru_cache(maxsize=64)
def _environ_name(header: bytes) -> str:
    """WSGI's name for a header. One with an underscore gets none, or it could pass for one that a proxy has set."""
    name = "" if b"_" in header else header.decode("latin-1").upper().replace("-", "_")
    return name if name in ("", "CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{name}"


class UploadBridge(Bridge):
    """Lets the import form send a large file, once its sender is known to be someone who may import."""

    def __init__(self, handler: PageHandler, pages: Bridge) -> None:
        super().__init__(handler, UPLOAD_THREADS, settings.FILE_UPLOAD_MAX_MEMORY_SIZE)
        self._pages = pages

    async def respond(self, scope: Message, receive: Receive) -> HttpResponseBase:
        # Whoever may open the form may send it. Anyone else gets that refusal, and their body is never read.
        headers = [(name, value) for name, value in scope["headers"] if not name.startswith(b"content-")]
        opening = scope | {"method": "GET", "headers": headers}
        form = await self._pages.respond(opening, _no_body)
        if form.status_code != 200:
            return stay_on_page(WSGIRequest(await self._pages.read(opening, _no_body)), form) or form
        response = await super().respond(scope, receive)
        return HttpResponseRedirect(f"{UPLOAD_PATH}?too_large", status=303) if response.status_code == 413 else response


async def _no_body() -> Message:
    return {"type": "http.request"}
