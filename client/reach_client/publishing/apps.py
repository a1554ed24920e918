"""Serves published functions to the gateway, as WSGI or ASGI.

The gateway takes a 4xx to mean that nothing happened, so only `Refuse` gives one after a function has started.
"""

import asyncio
import hmac
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from reach_client import exact
from reach_client.exact import Json
from reach_client.publishing.functions import CURRENT, CallInfo, Published, Refuse

logger = logging.getLogger("reach_client")

# Well above the gateway's own limit on a request, which is 1 MB unless it was raised.
MAX_REQUEST_BYTES = 16 * 1024 * 1024


class _Reply(Exception):
    def __init__(self, status: int, value: Any) -> None:
        self.status, self.body = HTTPStatus(status), exact.dumps(value).encode()
        self.headers = [("content-type", "application/json"), ("content-length", str(len(self.body)))]


def _error(status: int, message: str) -> _Reply:
    return _Reply(status, {"error": message})


@dataclass(frozen=True, eq=False)
class _App:
    functions: Mapping[str, Published]
    secret: str = field(repr=False)

    def _admit(self, method: str, path: str, headers: Mapping[str, str]) -> Published:
        """Find the function that a request calls, before its body is read. Raises the reply to anything else."""
        if not hmac.compare_digest(headers.get("authorization", "").encode(), f"Bearer {self.secret}".encode()):
            raise _error(401, "The secret is missing or wrong.")
        if (method, path) == ("GET", "/health"):
            raise _Reply(200, {"status": "ok"})
        if method != "POST" or not (published := self.functions.get(path.removeprefix("/tools/"))):
            raise _error(404, "There is no such function.")
        length = headers.get("content-length", "")
        if not (length.isdecimal() and len(length) < 20):
            raise _error(411, "The request must state its length.")
        if int(length) > MAX_REQUEST_BYTES:
            raise _error(413, f"The request is larger than {MAX_REQUEST_BYTES:,} bytes.")
        return published


@contextmanager
def _calling(published: Published, headers: Mapping[str, str], body: bytes) -> Iterator[Json]:
    """Gives the arguments, and turns what the function raises into a reply."""
    try:
        if len(body) != int(headers["content-length"]):
            raise ValueError("the request was cut short")
        arguments = published.read(exact.loads(body or b"{}"))
    except (ValueError, Refuse) as error:
        raise _error(422, str(error)) from None
    token = CURRENT.set(CallInfo(headers.get("x-trace-id"), headers.get("idempotency-key", "").strip('"') or None))
    try:
        yield arguments
    except Refuse as refusal:
        raise _error(422, str(refusal)) from None
    except Exception:
        logger.exception("%s failed", published.entry["name"])
        raise _error(500, "The function failed. Its own log says why.") from None
    finally:
        CURRENT.reset(token)


class WsgiApp(_App):
    def __call__(self, environ: Json, start_response: Callable[..., Any]) -> Iterable[bytes]:
        headers = {
            name.removeprefix("HTTP_").replace("_", "-").lower(): value
            for name, value in environ.items()
            if name.startswith(("HTTP_", "CONTENT_"))
        }
        try:
            published = self._admit(environ["REQUEST_METHOD"], environ["PATH_INFO"], headers)
            with _calling(published, headers, environ["wsgi.input"].read(int(headers["content-length"]))) as arguments:
                result = published.function(**arguments)
                reply = _Reply(200, asyncio.run(result) if inspect.iscoroutine(result) else result)
        except _Reply as early:
            reply = early
        start_response(f"{reply.status.value} {reply.status.phrase}", reply.headers)
        return [reply.body]


class AsgiApp(_App):
    async def __call__(
        self, scope: Json, receive: Callable[[], Awaitable[Any]], send: Callable[[Any], Awaitable[None]]
    ) -> None:
        if scope["type"] != "http":
            return
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        try:
            published = self._admit(scope["method"], scope["path"].removeprefix(scope.get("root_path", "")), headers)
            with _calling(published, headers, await _body(receive)) as arguments:
                # A plain function must not hold up the loop. An `async` one only makes its coroutine there.
                result = await asyncio.to_thread(lambda: published.function(**arguments))
                reply = _Reply(200, await result if inspect.iscoroutine(result) else result)
        except _Reply as early:
            reply = early
        encoded = [(name.encode(), value.encode()) for name, value in reply.headers]
        await send({"type": "http.response.start", "status": reply.status.value, "headers": encoded})
        await send({"type": "http.response.body", "body": reply.body})


async def _body(receive: Callable[[], Awaitable[Any]]) -> bytes:
    body = bytearray()
    while True:
        message = await receive()
        body += message.get("body", b"")
        if not message.get("more_body") or len(body) > MAX_REQUEST_BYTES:
            return bytes(body)
