"""Streamable HTTP: each message is posted, and answered with JSON or with a stream of events."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from reach_base import event_loop, exact_json
from reach_base.deadline import Deadline, OutOfTime
from reach_base.event_loop import inline_or_thread
from reach_base.http.messages import Request, Response
from registry.adapters import errors, servers
from registry.adapters.base import Attempt
from registry.adapters.http import outcomes
from registry.adapters.http.base import HttpClient
from registry.adapters.http.endpoint import encode_literal
from registry.adapters.http.requests import with_query
from registry.adapters.mcp.events import EventReader, Take
from registry.adapters.mcp.messages import TOOLS_CHANGED, Message, answer_to, is_answer, parse_message

CLOSE_SECONDS = 2
# A stream usually ends just after its answer, and its connection can then be used again.
LINGER_SECONDS = 1
# A stream of notifications is closed after this long, and opened again when the tools are next listed.
LISTEN_SECONDS = 300
# The least time between a session's streams, as a server may end each at once.
RELISTEN_SECONDS = 30
# Such streams may take this share of a service's connections.
LISTENING_SHARE = 0.1

_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
_MOVED = (301, 302, 307, 308)


class HttpEndpoint:
    """A server's URL, which all of its sessions share."""

    def __init__(self, http: HttpClient, connections: int) -> None:
        self._http = http
        parts = urlsplit(http.config["base_url"])
        self._path = encode_literal(parts.path) or "/"
        self._query = [encode_literal(pair) for pair in parts.query.split("&") if pair]
        self.free_streams = int(connections * LISTENING_SHARE)

    async def send(
        self, bare: Request, attempt: Attempt, take: Take | None = None, *, writes: bool = False
    ) -> Response:
        """Send a request, whatever its target, and give `take` each event of the reply. No redirect is followed.

        Frameworks redirect to the same path with or without its last slash, and behind a proxy often name the wrong
        origin. So unless the request is a write, that path is tried in place of the location, and kept if it serves.
        """
        path = self._path
        try:
            return await self._send_to(path, bare, attempt, take)
        except errors.ServiceFault as redirect:
            if writes or redirect.status not in _MOVED or path == "/":
                raise
            other = path.removesuffix("/") if path.endswith("/") else f"{path}/"
            response = await self._send_to(other, bare, attempt, take)
            is_mcp = _is_stream(response) or is_answer(await inline_or_thread(parse_message, response.body))
            if response.status == HTTPStatus.NOT_FOUND and not is_mcp:
                raise
            self._path = other if is_mcp else self._path
            return response

    async def _send_to(self, path: str, bare: Request, attempt: Attempt, take: Take | None) -> Response:
        credential = await inline_or_thread(self._http.credential, attempt.login)
        request = self._http.requests.message(attempt, bare, credential)
        pairs = [*self._query, *filter(None, [request.target.partition("?")[2]])]
        reader = EventReader(take) if take else None
        request = replace(request, target=with_query(path, pairs), enough=reader.read if reader else None)
        try:
            # As a write, it follows no redirect, so a wrong URL shows before any tool is called.
            response = await self._http.send_async(request, replace(attempt, read_only=False), credential)
        except errors.ServiceFault as error:
            if error.code == "redirect_not_followed":
                error.message = f"The server redirected with HTTP {error.status}. Register the URL that it leads to."
            raise
        if reader:
            await reader.finish()
        return response


class HttpChannel:
    def __init__(self, endpoint: HttpEndpoint, on_change: Callable[[], None]) -> None:
        self.usable = True
        self.has_state = False
        self._endpoint, self._on_change = endpoint, on_change
        self._session: dict[str, str] = {}
        self._latest: Attempt | None = None
        self._shared = servers.SharedConnection(self._end_session)
        self._listening: Future[None] | None = None
        self._next_listen = Deadline(0)

    async def exchange(self, message: Message, attempt: Attempt, headers: dict[str, str]) -> Message:
        self._latest = attempt
        if not self._shared.join():
            raise errors.NotSent("The session has ended.", code="session_ended")
        try:
            return await self._exchange(message, attempt, headers)
        finally:
            self._shared.leave()

    def listen(self, request: Message | None, attempt: Attempt, headers: dict[str, str]) -> None:
        is_due = (self._listening is None or self._listening.done()) and self._next_listen.passed()
        if is_due and self.usable:
            self._next_listen = Deadline.after(RELISTEN_SECONDS)
            self._listening = _in_background(self._listen(request, _unrelated(attempt, LISTEN_SECONDS), headers))

    def close(self) -> None:
        self.usable = False
        if self._listening:
            self._listening.cancel()
        self._shared.retire()

    async def _exchange(self, message: Message, attempt: Attempt, headers: dict[str, str]) -> Message:
        writes = message.get("method") == "tools/call" and not attempt.read_only
        streamed, response = await self._post(message, attempt, headers, writes)
        if response is None:
            return streamed
        # The newer revision gives some errors these statuses, even when a tool raises them halfway through.
        if writes and response.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
            answer = await inline_or_thread(parse_message, response.body)
            if is_answer(answer) and answer.get("id") == message["id"]:
                return answer
        if response.status == HTTPStatus.NOT_FOUND and self._session:
            self._session = {}
            self.close()
            if not writes:
                raise errors.NotSent("The server has ended the session.", code="session_ended")
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise await inline_or_thread(outcomes.status_error, response)
        if message.get("method") == "initialize" and "mcp-session-id" in response.headers:
            self._session, self.has_state = {"Mcp-Session-Id": response.headers["mcp-session-id"]}, True
        if "id" not in message:
            return {}
        if streamed:
            return streamed
        if _answers(answer := await inline_or_thread(parse_message, response.body), message):
            return answer
        if _is_stream(response):
            raise errors.NoAnswer("The server ended its stream without an answer.")
        wrong = "The reply is not the MCP answer to this request."
        raise await inline_or_thread(outcomes.unexpected_reply, response, wrong)

    async def _post(
        self, message: Message, attempt: Attempt, headers: dict[str, str], writes: bool
    ) -> tuple[Message, Response | None]:
        """Give the answer if it came as an event, and the response unless that is still being read to its end."""
        loop, found = asyncio.get_running_loop(), dict[str, Any]()
        settled = loop.create_future()

        async def take(other: Message) -> bool:
            await self._attend_to(other, attempt)
            if not found and _answers(other, message):
                found.update(other)
                # An error needs the response's status, and a handshake its headers.
                if "result" not in other or message["method"] == "initialize":
                    return True
                settle()
            return False

        def settle(_: object = None) -> None:
            if not settled.done():
                settled.set_result(None)

        sending = event_loop.spawn(self._endpoint.send(self._request(message, headers), attempt, take, writes=writes))
        sending.add_done_callback(settle)
        await settled
        if sending.done() and not ("result" in found and sending.exception()):
            return found, sending.result()
        event_loop.spawn(_linger(sending))
        return found, None

    async def _attend_to(self, message: Message, attempt: Attempt) -> None:
        """Deal with a notification or a request of the server's."""
        if message.get("method") == TOOLS_CHANGED:
            self._on_change()
        elif reply := answer_to(message):
            with suppress(errors.AdapterError):
                await self._endpoint.send(self._request(reply, {}), attempt)

    def _request(self, message: Message, headers: dict[str, str]) -> Request:
        return Request("POST", "", _HEADERS | self._session | headers, exact_json.dumps(message))

    async def _listen(self, request: Message | None, attempt: Attempt, headers: dict[str, str]) -> None:
        """Hold a stream open for notifications. If it ends, the server may have been replaced."""
        if self._endpoint.free_streams <= 0:
            return

        async def take(message: Message) -> bool:
            await self._attend_to(message, attempt)
            return is_answer(message)

        listening = Request("GET", "", {"Accept": "text/event-stream"} | self._session | headers)
        refused = False
        self._endpoint.free_streams -= 1
        try:
            with suppress(errors.AdapterError):
                bare = self._request(request, headers) if request else listening
                refused = not _is_stream(await self._endpoint.send(bare, attempt, take))
        finally:
            self._endpoint.free_streams += 1
            if not refused:
                self._on_change()

    def _end_session(self) -> None:
        """Tell the server that the session is over, without waiting for its answer."""
        if self._session and self._latest:
            with suppress(RuntimeError):  # The loop has ended.
                _in_background(self._delete_session(_unrelated(self._latest, CLOSE_SECONDS)))

    async def _delete_session(self, attempt: Attempt) -> None:
        with suppress(errors.AdapterError):
            await self._endpoint.send(Request("DELETE", "", self._session), attempt)


def _answers(other: Message, request: Message) -> bool:
    # The id is null if the server could not read the request.
    unread = other.get("id") is None and "error" in other
    return is_answer(other) and (unread or other.get("id") == request.get("id"))


def _is_stream(response: Response) -> bool:
    return response.headers.get("content-type", "").lower().startswith("text/event-stream")


async def _linger(sending: asyncio.Task[Response]) -> None:
    with suppress(TimeoutError, errors.AdapterError, OutOfTime):
        await asyncio.wait_for(sending, LINGER_SECONDS)


def _unrelated(attempt: Attempt, seconds: float) -> Attempt:
    """Make an attempt that has the same credential, and is no part of the call."""
    return Attempt.for_probe(attempt.login, Deadline.after(seconds))


def _in_background(work: Coroutine[Any, Any, None]) -> Future[None]:
    """Start work from any thread, outside the deadline and the memory of the call that gave rise to it."""
    return contextvars.Context().run(event_loop.submit, work)
