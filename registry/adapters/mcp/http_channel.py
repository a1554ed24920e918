"""Streamable HTTP: each message is posted, and answered with JSON or with a stream of events."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.http.messages import Request
from registry.adapters import errors, servers
from registry.adapters.base import Attempt
from registry.adapters.http import outcomes
from registry.adapters.http.base import HttpClient
from registry.adapters.mcp.messages import Message, answer_to, is_answer, parse_message

CLOSE_SECONDS = 2

_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


class HttpChannel:
    def __init__(self, http: HttpClient) -> None:
        self.usable = True
        self._http = http
        self._session: dict[str, str] = {}
        self._latest: Attempt | None = None
        self._shared = servers.SharedConnection(self._end_session)

    def exchange(self, message: Message, attempt: Attempt, headers: dict[str, str]) -> Message:
        writes = message.get("method") == "tools/call" and not attempt.read_only
        # As a write, it follows no redirect, so a wrong URL shows before any tool is called.
        attempt = self._latest = replace(attempt, read_only=False)
        if not self._shared.join():
            raise errors.NotSent("The session has ended.", code="session_ended")
        try:
            return self._exchange(message, attempt, headers, writes)
        finally:
            self._shared.leave()

    def close(self) -> None:
        self.usable = False
        self._shared.retire()

    def _exchange(self, message: Message, attempt: Attempt, headers: dict[str, str], writes: bool) -> Message:
        def answers(other: Message) -> bool:
            if reply := answer_to(other):
                with suppress(errors.AdapterError):
                    self._http.send(self._request(attempt, reply, {}), attempt)
            # The id is null if the server could not read the request.
            unread = other.get("id") is None and "error" in other
            return is_answer(other) and (unread or other.get("id") == message.get("id"))

        events = Events(answers)
        request = self._request(attempt, message, headers)
        response = self._http.send(replace(request, enough=events.feed), attempt)
        # The newer revision gives some errors these statuses, even when a tool raises them halfway through.
        if writes and response.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
            answer = parse_message(response.body)
            if is_answer(answer) and answer.get("id") == message["id"]:
                return answer
        if response.status == HTTPStatus.NOT_FOUND and self._session:
            self._session = {}
            self.close()
            if not writes:
                raise errors.NotSent("The server has ended the session.", code="session_ended")
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise outcomes.status_error(response)
        if message.get("method") == "initialize" and "mcp-session-id" in response.headers:
            self._session = {"Mcp-Session-Id": response.headers["mcp-session-id"]}
        if "id" not in message:
            return {}
        if events.found:
            return events.found
        if response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            raise errors.NoAnswer("The server ended its stream without an answer.")
        if not answers(answer := parse_message(response.body)):
            raise outcomes.unexpected_reply(response, "The reply is not the MCP answer to this request.")
        return answer

    def _request(self, attempt: Attempt, message: Message, headers: dict[str, str]) -> Request:
        return self._http.request(attempt, "POST", "", _HEADERS | self._session | headers, exact_json.dumps(message))

    def _end_session(self) -> None:
        """Tell the server that the session is over, without waiting for its answer."""
        if self._session and self._latest:
            threading.Thread(target=self._delete_session, args=[self._latest], name="mcp-goodbye", daemon=True).start()

    def _delete_session(self, latest: Attempt) -> None:
        attempt = replace(latest, deadline=Deadline.after(CLOSE_SECONDS), idempotency_key=None)
        with suppress(errors.AdapterError):
            self._http.send(self._http.request(attempt, "DELETE", "", self._session), attempt)


class Events:
    """Reads server-sent events as they come, until one is wanted: a server need not end its stream."""

    def __init__(self, wanted: Callable[[Message], bool]) -> None:
        self.found: Message = {}
        self._wanted = wanted
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, piece: bytes) -> bool:
        if piece:
            rest = piece.removeprefix(b"\n") if self._after_return else piece
            self._after_return = piece.endswith(b"\r")
            ends = rest.splitlines()
            unfinished = ends.pop() if ends and not rest.endswith((b"\r", b"\n")) else b""
            for end in ends:
                self._take(bytes(self._line) + end)
                self._line.clear()
            self._line += unfinished
        return bool(self.found)

    def _take(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            self._data.append(line.removeprefix(b"data:"))
        elif not line and self._data:
            message, self._data = parse_message(b"\n".join(self._data)), []
            if not self.found and self._wanted(message):
                self.found = message
