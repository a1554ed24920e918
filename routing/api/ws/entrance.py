"""Lets clients in, by a header or a first message, and sends them away when their key or token stops being good."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from django.conf import settings
from django.db import Error as DatabaseError

from reach_base import exact_json
from reach_base.problems import Problem
from registry.snapshot import Snapshot, current_snapshot
from routing.api.http import NO_SUCH_ROUTE, bearer_in, refusal_headers
from routing.api.waiting import Waiters
from routing.api.ws import subscriptions
from routing.api.ws.connection import Connection, Event, LoggedOut, Run, Send, caller_with, first_of
from routing.api.ws.messages import Incoming
from routing.api.ws.session import Receive, Session, next_message
from routing.calls.envelope import envelope_without_call
from routing.calls.errors import Refusal, overloaded
from routing.calls.request import malformed
from routing.calls.states import Status
from routing.policy.caller import Caller

logger = logging.getLogger(__name__)

PATH = "/v1/ws"
LOGIN_SECONDS = 10
# Every request checks for itself. This is how soon a connection that is only waiting finds out.
PATROL_SECONDS = 1


class WebSocketEntrance:
    """An ASGI application for every scope of the type `websocket`."""

    def __init__(self, run: Run, waiters: Waiters) -> None:
        self._run = run
        self._waiters = waiters
        self._dismissals: dict[Connection, asyncio.Future[LoggedOut]] = {}
        self._patrol: asyncio.Task[None] | None = None

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        await receive()
        connection = Connection(send, self._run, self._waiters)
        with suppress(OSError):  # The client left during the handshake.
            if caller := await self._let_in(scope, connection, receive, send):
                await self._serve(connection, caller, receive)

    async def _let_in(self, scope: Event, connection: Connection, receive: Receive, send: Send) -> Caller | None:
        header, caller, id_ = dict(scope["headers"]).get(b"authorization"), None, None
        try:
            _check_url(scope)
            if header is not None:
                caller = await self._log_in(connection, bearer_in(header.decode("latin-1")))
        except Refusal as refusal:
            await _deny(send, refusal)
            return None
        await send({"type": "websocket.accept"})
        try:
            if caller is None:
                if (first := await _first_message(receive)) is None:
                    return None
                id_ = first.id
                caller = await self._log_in(connection, await connection.run(partial(_key_in, first)))
        except Refusal as refusal:
            await connection.refuse(id_, refusal)
            await connection.close(refusal.failure.code)
            return None
        await connection.push("ready", id_, {"agent": caller.agent.name})
        return caller

    async def _log_in(self, connection: Connection, bearer: str) -> Caller:
        connection.bearer = bearer
        if len(self._dismissals) >= settings.REACH_MAX_CALLS:
            await connection.turn_away(overloaded("holding as many WebSockets"))
        return await connection.as_caller(lambda _, caller: caller)

    async def _serve(self, connection: Connection, caller: Caller, receive: Receive) -> None:
        dismissal = self._dismissals[connection] = asyncio.get_running_loop().create_future()
        if self._patrol is None or self._patrol.done():
            self._patrol = asyncio.create_task(self._keep_checking())

        async def dismiss() -> None:
            await connection.refuse(None, await dismissal, about_earlier_call=True)

        try:
            await first_of(Session(connection, caller).serve(receive), dismiss())
        finally:
            del self._dismissals[connection]

    async def _keep_checking(self) -> None:
        """One thread and one query for all of a process's connections."""
        version = None
        while self._dismissals:
            await asyncio.sleep(PATROL_SECONDS)
            waiting = {each: dismissal for each, dismissal in self._dismissals.items() if not dismissal.done()}
            try:
                snapshot, lapsed = await self._run(partial(_lapsed_among, list(waiting)))
            except DatabaseError:
                continue  # Nothing can be called or delivered meanwhile.
            except Exception:
                logger.exception("The WebSockets' keys could not be checked, and will be tried again")
                continue
            for connection, refusal in lapsed.items():
                if not waiting[connection].done():
                    waiting[connection].set_result(refusal)
            if version != (version := snapshot.version):
                subscriptions.check_again(self._dismissals.keys() - lapsed.keys())


def _lapsed_among(connections: list[Connection]) -> tuple[Snapshot, dict[Connection, LoggedOut]]:
    snapshot, lapsed = current_snapshot(), {}
    for connection in connections:
        try:
            if not connection.ended.is_set():
                caller_with(snapshot, connection.bearer)
        except LoggedOut as refusal:
            lapsed[connection] = refusal
    return snapshot, lapsed


def _check_url(scope: Event) -> None:
    if scope["path"] != PATH:
        raise Refusal(404, NO_SUCH_ROUTE)
    if scope["query_string"]:
        advice = "must be empty, as URLs are logged; send the key in the Authorization header or an auth message"
        raise malformed(Problem("query", advice))


async def _first_message(receive: Receive) -> Incoming | None:
    try:
        return await asyncio.wait_for(next_message(receive), LOGIN_SECONDS)
    except TimeoutError:
        return Incoming("")


def _key_in(first: Incoming) -> str:
    """Anything but a proper login counts as one without a key, which the history limits as a flood."""
    with suppress(Refusal):
        if first.type == "auth":
            return first.fields()["key"]
    return ""


async def _deny(send: Send, refusal: Refusal) -> None:
    body = exact_json.dumps(refusal.envelope or envelope_without_call(None, Status.FAILED, refusal.failure.as_json()))
    headers = {"Content-Type": "application/json", **refusal_headers(refusal)}
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "websocket.http.response.start", "status": refusal.status, "headers": encoded})
    await send({"type": "websocket.http.response.body", "body": body})
