"""An httpx transport over aiohttp, which frames, parses and keeps connections. It is imported on first use.

httpx's own transport takes too much CPU. httpx-aiohttp lets aiohttp send a request a second time, and reports a
connection that broke after sending as a failure to connect; either would let a write run twice.
"""

import asyncio
import math
import os
import re
import select
import socket
import ssl
import time
import weakref
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import httpx
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from reach_base.deadline import Deadline
from reach_base.http.connection import (
    MAX_HEAD_BYTES,
    Route,
    cause_of,
    connecting,
    loop_time,
    open_socket,
    proxy_refusal,
    refuses_certificate,
)
from reach_base.http.messages import ReplyMissing, RequestNotSent, TransportError
from reach_base.phases import phase

_PIECE_BYTES = 64 * 1024
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_FRAMING = re.compile(rb"(?i)\n(?:content-length:(.*)|transfer-encoding:(.*))")
_NO_TIMEOUT = aiohttp.ClientTimeout()
_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)


class AiohttpTransport(httpx.AsyncBaseTransport):
    """Sends each request once, along one route, on the loop that made it. Raises subclasses of `TransportError`.

    A request's extensions give its exact `target`, its `deadline`, its `tls` context or None, and `idle_seconds`, the
    longest that a kept connection may have been idle for it. A response's give the `address` that it came from.
    """

    def __init__(self, route: Route, max_connections: int, idle_seconds: float) -> None:
        self.loop = asyncio.get_running_loop()
        self._origin = route.origin
        # A proxy that forwards, and does not tunnel, is given the whole URL.
        self._proxy = URL(str(route.proxy)) if route.proxy and route.origin.scheme == "http" else None
        self._connector = _Connector(route, limit=max_connections, keepalive_timeout=idle_seconds)
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=[_send_once],
            timeout=_NO_TIMEOUT,
            auto_decompress=False,
            skip_auto_headers=["Accept", "Content-Type"],
            max_line_size=MAX_HEAD_BYTES,
            max_field_size=MAX_HEAD_BYTES,
            max_headers=1000,
        )
        # Closing a session needs its loop, which may have ended, and would cut off the requests that still run.
        weakref.finalize(self, self._session.detach)
        self.retire = weakref.finalize(self, self._connector.retire)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        options = request.extensions
        headers = [(name.decode(), value.decode("latin-1")) for name, value in request.headers.raw]
        with _Exchange(self._origin.authority, options["deadline"], options["idle_seconds"]) as exchange:
            async with exchange.timer:
                response = await self._session.request(
                    request.method,
                    self._url(options["target"].decode()),
                    headers=headers,
                    data=_data_of(request),
                    ssl=options["tls"] or True,
                    proxy=self._proxy,
                    allow_redirects=False,
                )
        if self._proxy and response.status == httpx.codes.PROXY_AUTHENTICATION_REQUIRED:
            response.close()
            raise proxy_refusal(response.status)
        assert exchange.peer is not None
        body, extensions = _Body(response, exchange), {"address": exchange.peer.address}
        return httpx.Response(response.status, headers=response.raw_headers, stream=body, extensions=extensions)

    async def open_connection(self, deadline: Deadline, tls: ssl.SSLContext | None) -> None:
        """Have a connection ready for a later request."""
        request = aiohttp.ClientRequest("GET", self._url("/"), ssl=tls or True, proxy=self._proxy, loop=self.loop)
        with _Exchange(self._origin.authority, deadline, idle_seconds=math.inf) as exchange:
            async with exchange.timer:
                (await self._connector.connect(request, [], _NO_TIMEOUT)).release()

    def _url(self, target: str) -> URL:
        # As an encoded path, the target is sent as it is, query and all.
        return URL.build(scheme=self._origin.scheme, authority=self._origin.authority, path=target, encoded=True)


@dataclass
class _Exchange:
    """One request's progress. As a context, it shows itself to the connector and words what aiohttp raises."""

    authority: str
    deadline: Deadline
    idle_seconds: float
    # Set once a connection has been taken. From then on the request may have been sent.
    peer: "_Peer | None" = None
    # What had come of the body, and had not been read, when the connection ended.
    unread: list[bytes] = field(default_factory=list)

    def __enter__(self) -> "_Exchange":
        try:
            self.timer = asyncio.timeout_at(loop_time(self.deadline))
        except TimeoutError:
            raise self.out_of_time() from None
        self._outer = _exchange.set(self)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        _exchange.reset(self._outer)
        if isinstance(error, _FAILURES):
            raise self.failure(error) from None

    def out_of_time(self) -> RequestNotSent:
        return RequestNotSent("The time ran out before the request was sent.", timed_out=True)

    def failure(self, error: Exception, status: int | None = None) -> TransportError:
        """It never quotes aiohttp's error, which may hold the URL or a header."""
        timed_out = isinstance(error, TimeoutError)
        if self.peer is None:
            return RequestNotSent("No connection to the service became free in time.", timed_out=timed_out)
        broken = self.peer.broken_by
        # In TLS 1.3 a client has begun to send before it hears that the handshake was refused.
        if broken and not status and refuses_certificate(broken):
            message = f"{self.authority} wants another client certificate ({cause_of(broken)})."
            return RequestNotSent(message, permanent=True)
        if timed_out:
            what = "did not finish its reply in time" if status else "did not answer in time"
        elif broken:
            what = f"broke the connection ({cause_of(broken)})"
        else:
            what = "sent an incomplete reply" if status else "gave no valid HTTP reply"
        return ReplyMissing(f"{self.authority} {what}.", timed_out=timed_out, status=status)


_exchange: ContextVar[_Exchange] = ContextVar("exchange")


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp repeats a GET, PUT or DELETE whose connection breaks, but only if it sees an error of its own."""
    if request.body == b"":
        request.headers.popall("Content-Length", None)  # aiohttp adds one to a DELETE.
    try:
        return await send(request)
    except _FAILURES as error:
        raise _exchange.get().failure(error) from None


def _data_of(request: httpx.Request) -> Any:
    if not isinstance(request.stream, httpx.ByteStream):
        return request.stream
    body = b"".join(request.stream) if "content-length" in request.headers else None
    return _in_pieces(body) if body and len(body) > _PIECE_BYTES else body


async def _in_pieces(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), _PIECE_BYTES):
        yield body[start : start + _PIECE_BYTES]
        await asyncio.sleep(0)


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse, exchange: _Exchange) -> None:
        self._response = response
        self._exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        content, failure = self._response.content, None
        try:
            while not content.is_eof() or content.exception():
                async with asyncio.timeout_at(loop_time(self._exchange.deadline)):
                    piece = await content.read(_PIECE_BYTES)
                yield piece
            while piece := content.read_nowait(_PIECE_BYTES):
                yield piece
        except _FAILURES as error:
            failure = self._exchange.failure(error, self._response.status)
        for piece in self._exchange.unread:
            yield piece
        if failure:
            raise failure

    async def aclose(self) -> None:
        # A connection whose reply came whole is back in the pool by now.
        self._response.close()


class _Connector(aiohttp.BaseConnector):
    """aiohttp's pool, filled by `open_socket`."""

    def __init__(self, route: Route, **options: Any) -> None:
        super().__init__(**options)
        self._route = route
        self._own_loop = asyncio.get_running_loop()
        self._peers: weakref.WeakSet[_Peer] = weakref.WeakSet()
        self._retired = False

    async def connect(self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout) -> Connection:
        exchange = _exchange.get()
        while True:
            connection = await super().connect(req, traces, timeout)
            peer = connection.protocol
            assert isinstance(peer, _Peer)
            if peer.idle_since is None or peer.is_fit(exchange.idle_seconds):
                break
            connection.close()
        connection.add_callback(peer.rest)
        if exchange.deadline.passed():
            connection.release()
            raise exchange.out_of_time()
        if self._retired:
            peer.force_close()
        peer.expect_reply(exchange.unread)
        if not "".join(req.headers.values()).isascii():
            peer.transport = _Latin1Head(peer)  # type: ignore[assignment]
        exchange.peer = peer
        return connection

    async def _create_connection(self, req: aiohttp.ClientRequest, traces: Any, timeout: Any) -> "_Peer":
        exchange, loop = _exchange.get(), self._own_loop
        # Connecting has limits of its own, and says better what took too long.
        ends = exchange.timer.when()
        exchange.timer.reschedule(None)
        with phase("connect"), connecting(self._route):
            connected, deadline = await open_socket(self._route, exchange.deadline.for_connecting())
            peer = _Peer(loop, connected)
            try:
                is_direct = not (self._route.proxy or self._route.dial)
                peer.address = connected.getpeername()[0] if is_direct else self._route.origin.host
                async with asyncio.timeout_at(loop_time(deadline)):
                    await peer.start(req.ssl, self._route.origin.host)
            except BaseException:
                connected.close()
                raise
            if not peer.is_connected():
                raise peer.broken_by or ConnectionError
        exchange.timer.reschedule(ends)
        self._peers.add(peer)
        return peer

    def retire(self) -> None:
        """From any thread: close the idle connections, and each other one once its request has ended."""

        def close_idle() -> None:
            for peer in list(self._peers):
                peer.force_close() if peer.idle_since is None else peer.close()

        self._retired = True
        try:
            self._own_loop.call_soon_threadsafe(close_idle)
        except RuntimeError:  # The loop has ended.
            for peer in list(self._peers):
                peer.socket.close()

    def __del__(self, _warnings: Any = None) -> None:
        """`retire` has closed the connections of which aiohttp would warn."""


class _Peer(ResponseHandler):
    """One connection. It mends the cases in which aiohttp would lose a reply, or take a wrong one for the answer."""

    def __init__(self, loop: asyncio.AbstractEventLoop, connected: socket.socket) -> None:
        super().__init__(loop)
        self.address = ""
        self.idle_since: float | None = None
        self.broken_by: OSError | None = None
        self._lost = False
        self.socket, self.descriptor = connected, connected.fileno()
        self.expect_reply([])

    async def start(self, tls: object, host: str) -> None:
        loop = asyncio.get_running_loop()
        if not isinstance(tls, ssl.SSLContext):
            await loop.create_connection(lambda: self, sock=self.socket)
            return
        plain, _ = await loop.create_connection(asyncio.Protocol, sock=self.socket)
        secured = await loop.start_tls(plain, self, tls, server_hostname=host.rstrip("."))
        if secured and not plain.is_closing():
            plain.set_protocol(_TlsLastWords(plain, secured, self))
            self.connection_made(secured)
        else:
            await asyncio.sleep(0)  # For `connection_lost`, which says why.

    def expect_reply(self, unread: list[bytes]) -> None:
        self.idle_since = None
        self._unread = unread
        self._content: aiohttp.StreamReader | None = None
        self._head = b""

    def rest(self) -> None:
        self.idle_since, self._content = time.monotonic(), None

    def is_fit(self, idle_seconds: float) -> bool:
        """Between requests, all there can be to read is the service's goodbye, which the loop may not have seen yet."""
        assert self.idle_since
        poll = select.poll()
        poll.register(self.descriptor, select.POLLIN)
        return time.monotonic() - self.idle_since <= idle_seconds and not self.should_close and not poll.poll(0)

    def feed_data(self, data: tuple[Any, aiohttp.StreamReader], size: int = 0) -> None:
        if data[0].code >= httpx.codes.OK:
            self._content = data[1]
        super().feed_data(data, size)

    def data_received(self, data: bytes) -> None:
        if data and self.idle_since:
            self.close()  # These bytes would be read as the next request's reply.
            return
        # The head goes first, or stray bytes after a whole reply, such as a body after a 204, would lose it.
        while data and self._content is None and self.is_connected():
            searched, self._head = max(0, len(self._head) - 2), self._head + data
            end = _END_OF_HEAD.search(self._head, searched, MAX_HEAD_BYTES)
            if not end and len(self._head) < MAX_HEAD_BYTES:
                return
            if not (end and (head := _plainly_framed(self._head[: end.end()]))):
                self.close()
                return
            data, self._head = self._head[end.end() :], b""
            super().data_received(head)
        super().data_received(data)
        if self.exception():
            self._fail_body()  # Its reader would wait until the deadline.

    def set_exception(self, exc: BaseException, *cause: Any) -> None:
        # After a failed write comes `connection_lost`, which may yet find a reply.
        if self._lost or not isinstance(exc, aiohttp.ClientOSError):
            super().set_exception(exc, *cause)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._lost, self.broken_by = True, exc if isinstance(exc, OSError) else None
        # A service may refuse an upload and hang up halfway. Its reply says why, but the failed write ends reading.
        if exc and self.transport and not self.transport.get_extra_info("sslcontext"):
            with suppress(OSError):
                self.data_received(os.read(self.descriptor, MAX_HEAD_BYTES))
        # aiohttp drops what has come of a body that stops short, which may be all that was wanted.
        with suppress(RuntimeError, aiohttp.ClientError):  # A reader is waiting, or the body has failed.
            while self._content is not None and (piece := self._content.read_nowait()):
                self._unread.append(piece)
        if exc:
            self._fail_body()  # aiohttp would take a reset for the end of a body that has no length.
        super().connection_lost(exc)

    def _fail_body(self) -> None:
        if self._content is not None and not self._content.is_eof():
            self._content.set_exception(error := aiohttp.ClientPayloadError())
            # A reader that the end of a chunk has just woken waits again, without looking for an error.
            self._loop.call_soon(self._content.set_exception, error)

    def close(self) -> None:
        """At once. An orderly close would go on sending a request whose time has run out."""
        self.abort()


def _plainly_framed(head: bytes) -> bytes | None:
    """The head with one line that says where the body ends, or None if that is in doubt.

    Proxies repeat a length, or leave one beside chunks. aiohttp refuses both, yet passes a coding that it cannot undo.
    """
    found = _FRAMING.findall(head)
    lengths = {each.strip() for length, _ in found if length for each in length.split(b",")}
    codings = [coding.strip().lower() for _, coding in found if coding]
    if len(lengths) > 1 or codings not in ([], [b"chunked"]):
        return None
    if not (lengths or codings):
        return head
    framing = b"Transfer-Encoding: chunked" if codings else b"Content-Length: " + lengths.pop()
    return _FRAMING.sub(b"", head).replace(b"\n", b"\n%b\r\n" % framing, 1)


class _TlsLastWords(asyncio.BufferedProtocol):
    """Sits under the loop's TLS layer. When a write fails, it reads the reply or the alert that had already come."""

    def __init__(self, plain: asyncio.Transport, secured: asyncio.Transport, peer: _Peer) -> None:
        self._tls: Any = plain.get_protocol()
        self._secured, self._peer = secured, peer
        for name in ("get_buffer", "buffer_updated", "eof_received", "pause_writing", "resume_writing"):
            setattr(self, name, getattr(self._tls, name))

    def connection_lost(self, exc: Exception | None) -> None:
        try:
            if isinstance(exc, ConnectionError):
                size = os.readv(self._peer.descriptor, [self.get_buffer(MAX_HEAD_BYTES)])
                # Paused, the layer only takes the bytes in. It would keep an alert to itself.
                self._secured.pause_reading()
                self.buffer_updated(size)
                while data := self._secured.get_extra_info("ssl_object").read(_PIECE_BYTES):
                    self._peer.data_received(data)
        except OSError as error:
            exc = error if refuses_certificate(error) else exc
        finally:
            self._tls.connection_lost(exc)


class _Latin1Head:
    """Stands in for a connection's transport for one write, as aiohttp can spell headers only in UTF-8."""

    def __init__(self, peer: _Peer) -> None:
        assert peer.transport
        self._peer, self._transport = peer, peer.transport

    def write(self, data: bytes) -> None:
        self._peer.transport = self._transport
        head, gap, body = data.partition(b"\r\n\r\n")
        self._transport.write(head.decode().encode("latin-1") + gap + body)

    def writelines(self, pieces: Iterable[bytes]) -> None:
        self.write(b"".join(pieces))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
