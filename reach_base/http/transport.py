"""Sends requests to one origin: once each, with no redirects, cookies, or settings from the environment.

Requests go straight to an httpx transport. `httpx.AsyncClient` would add only cookies, redirects and unlimited
decompression, none of which is wanted.
"""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

import httpx

from reach_base import __version__, event_loop
from reach_base.addresses import Privacy, url_problem
from reach_base.deadline import Deadline
from reach_base.files.content import Stream
from reach_base.http.bodies import read_body, store_body
from reach_base.http.connection import Dial, ProxyLogin, Route, connecting
from reach_base.http.messages import Origin, ReplyMissing, Request, RequestNotSent, Response
from reach_base.http.tls import ClientCertificate, tls_context
from reach_base.phases import phase

if TYPE_CHECKING:
    from reach_base.http.over_aiohttp import AiohttpTransport

# Short enough that a service's new address is soon found, and that no firewall has forgotten the connection.
IDLE_SECONDS = 30.0
# A request that crosses the server's close cannot be told from one that ran. Servers keep an idle
# connection for a second at the least, so a write takes none that is near that age.
WRITE_IDLE_SECONDS = 0.8

_DEFAULT_HEADERS = {"User-Agent": f"agent-reach/{__version__}", "Accept-Encoding": "gzip"}
# The sender knows the origin.
_ROOT = httpx.URL("/")
_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_TARGET = re.compile("[!-~]+")
_HEADER_VALUE = re.compile(r"(?![ \t])[\t -~\x80-\xff]*(?<![ \t])")


class HttpTransport:
    """Safe to share between threads. Nothing is opened or loaded before the first request."""

    def __init__(
        self,
        url: str,
        *,
        reply_bytes: int,
        max_connections: int,
        ca_cert: str | None = None,
        proxy: str | None = None,
        proxy_login: ProxyLogin | None = None,
        dial: Dial | None = None,
        system_cas: bool = False,
        most_private: Privacy | None = None,
    ) -> None:
        """`ca_cert` is trusted in place of the system's certificates, or with `system_cas` beside them."""
        self._system_cas = system_cas
        self._most_private = most_private
        self._url = url
        self._proxy = proxy
        self._proxy_login = proxy_login
        self._dial = dial
        self._ca_cert = ca_cert
        self._reply_bytes = reply_bytes
        self._max_connections = max_connections
        # A connection speaks for the certificate that opened it. The pool keeps those of each context apart.
        self._contexts: dict[ClientCertificate | None, ssl.SSLContext] = {}
        self._sender: AiohttpTransport | None = None
        self._closed = False

    @cached_property
    def route(self) -> Route:
        proxy = _checked_origin("The proxy's address", self._proxy) if self._proxy else None
        origin = _checked_origin("The address", self._url)
        return Route(origin, proxy, self._ca_cert, self._dial, self._proxy_login, self._most_private)

    def send(
        self,
        request: Request,
        deadline: Deadline,
        certificate: ClientCertificate | None = None,
        *,
        read_only: bool = False,
    ) -> Response:
        """`send_async`, for a thread."""
        return event_loop.run(self.send_async(request, deadline, certificate, read_only=read_only))

    async def send_async(
        self,
        request: Request,
        deadline: Deadline,
        certificate: ClientCertificate | None = None,
        *,
        read_only: bool = False,
    ) -> Response:
        """The whole reply, whatever its status. Raises a subclass of `TransportError`."""
        options: dict[str, object] = {
            "tls": await self._tls(certificate),
            "deadline": deadline,
            "idle_seconds": IDLE_SECONDS if read_only else WRITE_IDLE_SECONDS,
        }
        sender = await self._sender_on_this_loop()
        if self._proxy_login and self.route.origin.scheme == "http":
            request = replace(request, headers={**request.headers, **await self.route.proxy_headers(deadline)})
        sent = self._for_httpx(request, options)
        try:
            reply = await sender.handle_async_request(sent)
        except ReplyMissing as error:
            # A body that could not be read is no fault of the service's.
            raise (isinstance(sent.stream, _Streamed) and sent.stream.failure) or error from None
        assert isinstance(reply.stream, httpx.AsyncByteStream)
        try:
            lines = [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in reply.headers.raw]
            headers = dict(lines)
            # A Link header may be split over lines, and means what they do together.
            if "link" in headers:
                headers["link"] = ", ".join(value for name, value in lines if name == "link")
            with phase("transfer"):
                status, body, file = reply.status_code, b"", None
                if request.download and request.download.wants(status, headers):
                    file = await store_body(reply.stream, status, headers, request.download, request.target)
                else:
                    body = await read_body(reply.stream, status, headers, self._reply_bytes, request.enough)
        finally:
            await reply.aclose()
        cookies = tuple(value for name, value in lines if name == "set-cookie") if "set-cookie" in headers else ()
        return Response(status, headers, body, cookies, file=file, address=reply.extensions["address"])

    def open_connection(self, deadline: Deadline, certificate: ClientCertificate | None = None) -> None:
        """Connect now, for a later request to use. Raises `RequestNotSent`."""

        async def connect() -> None:
            sender = await self._sender_on_this_loop()
            await sender.open_connection(deadline, await self._tls(certificate))

        event_loop.run(connect())

    def close(self) -> None:
        """Drop idle connections. Running and later requests still work, and keep none."""
        self._closed = True
        if sender := self._sender:
            sender.retire()

    def _for_httpx(self, request: Request, options: dict[str, object]) -> httpx.Request:
        given = {name.lower() for name in request.headers}
        headers = {"Host": self.route.origin.authority}
        headers |= {name: value for name, value in _DEFAULT_HEADERS.items() if name.lower() not in given}
        headers |= request.headers
        if request.body is not None:
            headers["Content-Length"] = str(len(request.body))
        # aiohttp lets through what would break the framing, such as a space in the target.
        if not (
            _TARGET.fullmatch(request.target)
            and all(map(_TOKEN.fullmatch, [request.method, *request.headers]))
            and all(map(_HEADER_VALUE.fullmatch, request.headers.values()))
        ):
            raise RequestNotSent("The request's path or headers are not valid HTTP.", permanent=True)
        return httpx.Request(
            request.method,
            _ROOT,
            headers=httpx.Headers(headers, encoding="latin-1"),
            stream=_Streamed(request.body)
            if isinstance(request.body, Stream)
            else httpx.ByteStream(request.body or b""),
            # As part of the URL, the target would be normalised.
            extensions=options | {"target": request.target.encode()},
        )

    async def _tls(self, certificate: ClientCertificate | None) -> ssl.SSLContext | None:
        if self.route.origin.scheme == "https" and certificate not in self._contexts:
            with phase("connect"), connecting(self.route):
                context = await event_loop.in_thread(tls_context, self._ca_cert, certificate, self._system_cas)
            self._contexts.setdefault(certificate, context)
        return self._contexts.get(certificate)

    async def _sender_on_this_loop(self) -> "AiohttpTransport":
        """Connections belong to a loop, and a server brings its own. A sender that is dropped closes its own."""
        loop = asyncio.get_running_loop()
        if not (self._sender and self._sender.loop is loop):
            module = await event_loop.in_thread(import_module, "reach_base.http.over_aiohttp")
            if not (self._sender and self._sender.loop is loop):
                self._sender = module.AiohttpTransport(self.route, self._max_connections, IDLE_SECONDS)
        assert self._sender
        if self._closed:
            self._sender.retire()
        return self._sender


class _Streamed(httpx.AsyncByteStream):
    """A body whose pieces are read on a thread, each when the connection has taken the one before."""

    def __init__(self, body: Stream) -> None:
        self._body = body
        self.failure: Exception | None = None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pieces = self._body.pieces()
        try:
            while (piece := await event_loop.in_thread(next, pieces, None)) is not None:
                yield piece
        except Exception as error:
            self.failure = error
            raise


def _checked_origin(subject: str, url: str) -> Origin:
    if problem := url_problem(url):
        raise RequestNotSent(f"{subject} {problem}.", permanent=True)
    return Origin.of(url)
