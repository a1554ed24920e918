"""Authenticates WebSocket clients, by a header or a first message, and disconnects those whose key stops working."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from django.conf import settings
from django.db import Error as DatabaseError

from reach_base import exact_json
from reach_base.problems import Problem
from registry.snapshot import Snapshot, current_snapshot
from routing.api.http import NO_SUCH_ROUTE, bearer_in, refusal_envelope, refusal_headers
from routing.api.waiting import Waiters
from routing.api.ws import subscriptions
from routing.api.ws.connection import Connection, Run, Send, Unauthenticated, caller_with, first_of
from routing.api.ws.messages import Event, Incoming, Receive, next_message
from routing.api.ws.session import Session
from routing.calls.errors import Refusal, overloaded
from routing.calls.request import malformed
from routing.policy.caller import Caller

logger = logging.getLogger(__name__)

PATH = "/v1/ws"
AUTH_SECONDS = 10
# Every request checks the key itself. This is how often the key of an idle connection is checked.
KEY_CHECK_SECONDS = 1


class WebSocketEntrance:
    """An ASGI application for every scope of the type `websocket`."""

    def __init__(self, run: Run, waiters: Waiters) -> None:
        self._run = run
        self._waiters = waiters
        # For each open connection, a future that is given the refusal when its key stops working.
        self._connections: dict[Connection, asyncio.Future[Unauthenticated]] = {}
        self._key_checker: asyncio.Task[None] | None = None

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        await receive()
        connection = Connection(send, self._run, self._waiters)
        with suppress(OSError):  # The client left during the handshake.
            if caller := await self._accept(scope, connection, receive, send):
                await self._serve(connection, caller, receive)

    async def _accept(self, scope: Event, connection: Connection, receive: Receive, send: Send) -> Caller | None:
        """Complete the handshake and authenticate. None if the client was refused or has gone."""
        header, caller, id_ = dict(scope["headers"]).get(b"authorization"), None, None
        try:
            _check_url(scope)
            if header is not None:
                caller = await self._authenticate(connection, bearer_in(header.decode("latin-1")))
        except Refusal as refusal:
            await _deny(send, refusal)
            return None
        await send({"type": "websocket.accept"})
        try:
            if caller is None:
                if (first := await _first_message(receive)) is None:
                    return None
                id_ = first.id
                caller = await self._authenticate(connection, _key_in(first))
        except Refusal as refusal:
            await connection.refuse(id_, refusal)
            await connection.close(refusal.failure.code)
            return None
        await connection.push("ready", id_, {"agent": caller.agent.name})
        return caller

    async def _authenticate(self, connection: Connection, bearer: str) -> Caller:
        connection.bearer = bearer
        if len(self._connections) >= settings.REACH_MAX_CALLS:
            await connection.raise_recorded(overloaded("holding as many WebSockets"))
        return await connection.as_caller(lambda _, caller: caller)

    async def _serve(self, connection: Connection, caller: Caller, receive: Receive) -> None:
        refused = self._connections[connection] = asyncio.get_running_loop().create_future()
        if self._key_checker is None or self._key_checker.done():
            self._key_checker = asyncio.create_task(self._check_keys())

        async def close_when_refused() -> None:
            await connection.refuse(None, await refused, about_earlier_call=True)

        try:
            await first_of(Session(connection, caller).serve(receive), close_when_refused())
        finally:
            del self._connections[connection]

    async def _check_keys(self) -> None:
        """Check the keys of all this process's connections, with one query each time, for as long as there are any."""
        version = None
        while self._connections:
            await asyncio.sleep(KEY_CHECK_SECONDS)
            waiting = {each: refused for each, refused in self._connections.items() if not refused.done()}
            try:
                snapshot, invalid = await self._run(partial(_find_invalid_keys, list(waiting)))
            except DatabaseError:
                continue  # Nothing can be called or delivered meanwhile.
            except Exception:
                logger.exception("The WebSockets' keys could not be checked, and will be tried again")
                continue
            for connection, refusal in invalid.items():
                if not waiting[connection].done():
                    waiting[connection].set_result(refusal)
            if version != (version := snapshot.version):
                subscriptions.check_again(self._connections.keys() - invalid.keys())


def _find_invalid_keys(connections: list[Connection]) -> tuple[Snapshot, dict[Connection, Unauthenticated]]:
    snapshot, invalid = current_snapshot(), {}
    for connection in connections:
        try:
            if not connection.ended.is_set():
                caller_with(snapshot, connection.bearer)
        except Unauthenticated as refusal:
            invalid[connection] = refusal
    return snapshot, invalid


def _check_url(scope: Event) -> None:
    if scope["path"] != PATH:
        raise Refusal(404, NO_SUCH_ROUTE)
    if scope["query_string"]:
        advice = "must be empty, as URLs are logged; send the key in the Authorization header or an auth message"
        raise malformed(Problem("query", advice))


async def _first_message(receive: Receive) -> Incoming | None:
    try:
        return await asyncio.wait_for(next_message(receive), AUTH_SECONDS)
    except TimeoutError:
        return Incoming()


def _key_in(first: Incoming) -> str:
    """The key in an `auth` message. Any other counts as having no key, so the history limits a flood of them."""
    return first.fields()["key"] if first.type == "auth" and not first.problems else ""


async def _deny(send: Send, refusal: Refusal) -> None:
    """Answer the handshake with an HTTP error."""
    body = exact_json.dumps(refusal_envelope(refusal))
    headers = {"Content-Type": "application/json", **refusal_headers(refusal)}
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "websocket.http.response.start", "status": refusal.status, "headers": encoded})
    await send({"type": "websocket.http.response.body", "body": body})
