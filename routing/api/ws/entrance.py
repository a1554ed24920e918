"""Serves WebSocket clients: authenticates them, gives each request a task, and drops those whose key stops working."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from django.conf import settings
from django.db import Error as DatabaseError

from reach_base import exact_json
from reach_base.problems import Problem
from registry.snapshot import Snapshot, current_snapshot
from routing.api.http import FAILED_UNEXPECTEDLY, NO_SUCH_ROUTE, bearer_in, refusal_envelope, refusal_headers
from routing.api.waiting import Waiters
from routing.api.ws import calls, subscriptions
from routing.api.ws.connection import (
    SERVICE_RESTART,
    Connection,
    Event,
    Id,
    Incoming,
    Receive,
    Run,
    Send,
    Unauthenticated,
    caller_with,
    first_of,
    next_message,
    wait_for_all,
)
from routing.calls.errors import Failure, Refusal, forbidden, overloaded
from routing.calls.request import malformed
from routing.policy.caller import Caller, Decision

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


Handler = Callable[[Connection, Incoming], Awaitable[None]]

# Calls and subscriptions together. Each has at most one unsent message, so this also bounds the memory used.
MAX_OPEN = 100
DRAIN_POLL_SECONDS = 0.05

_SUBSCRIBING: dict[str, Handler] = {"subscribe": subscriptions.subscribe, "follow": subscriptions.follow}
# These stay open under their id, each in a task. Any other request is answered before the next is read.
_LASTING: dict[str, Handler] = {"call": calls.call, "watch": calls.watch, **_SUBSCRIBING}
_TOO_MANY = Failure(
    "too_many_open",
    f"A connection may have {MAX_OPEN} calls and subscriptions open at once.",
    "Nothing was changed. Send it again when one has ended, or use another connection.",
    "guard",
    "system",
    retryable=True,
    extra={"retry_after_ms": 1000},
)
_STOPPING = replace(
    _TOO_MANY,
    code="shutting_down",
    message="This server is shutting down.",
    hint="Nothing was changed. Send it again on a new connection.",
)


class Session:
    """The open requests of one connection."""

    def __init__(self, connection: Connection, caller: Caller) -> None:
        self._connection = connection
        self._holder = _holder(caller)
        self._by_id: dict[Id, tuple[str, asyncio.Task[None]]] = {}
        # Includes the tasks that were cancelled, and still wait for their thread.
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self, receive: Receive) -> None:
        """Serve requests until the connection ends, then wait for the calls that still run in this process."""
        try:
            await first_of(self._read(receive), self._connection.ended.wait(), self._drain())
        finally:
            self._connection.ended.set()
            for task in self._tasks:
                task.cancel()
            await wait_for_all(*self._tasks)

    async def _drain(self) -> None:
        """At a shutdown, close the connection once each call has had the answer that REST would give."""
        await self._connection.waiters.closing.wait()
        while self._connection.unanswered:
            await asyncio.sleep(DRAIN_POLL_SECONDS)
        await self._connection.close(_STOPPING.code, SERVICE_RESTART)

    async def _read(self, receive: Receive) -> None:
        """Read and dispatch messages. A refusal is sent before the next is read, which slows a client that floods."""
        brief = {"auth": self._renew, "cancel": calls.cancel, "unsubscribe": self._unsubscribe}
        while incoming := await next_message(receive):
            if incoming.type not in _LASTING or incoming.id is None:
                await self._handle(brief.get(incoming.type, _refuse_malformed), incoming)
            elif incoming.id in self._by_id or len(self._tasks) >= MAX_OPEN:
                await self._handle(self._refuse_opening, incoming)
            elif self._connection.waiters.closing.is_set():
                await self._handle(lambda connection, _: connection.raise_recorded(Refusal(503, _STOPPING)), incoming)
            else:
                if incoming.type == "call":
                    self._connection.unanswered.add(incoming.id)
                task = asyncio.create_task(self._handle(_LASTING[incoming.type], incoming))
                self._by_id[incoming.id] = incoming.type, task
                self._tasks.add(task)
                task.add_done_callback(partial(self._forget, incoming.id))

    async def _handle(self, handler: Handler, incoming: Incoming) -> None:
        try:
            await handler(self._connection, incoming)
        except Refusal as refusal:
            await self._connection.refuse(incoming.id, refusal, incoming.type in ("watch", "cancel"))
        except Exception:
            logger.exception("A WebSocket request failed unexpectedly")
            await self._connection.refuse(incoming.id, Refusal(500, FAILED_UNEXPECTEDLY))

    def _forget(self, id_: Id, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if id_ in self._by_id and self._by_id[id_][1] is task:
            del self._by_id[id_]

    async def _refuse_opening(self, connection: Connection, incoming: Incoming) -> None:
        if incoming.id not in self._by_id:
            await connection.raise_recorded(Refusal(429, _TOO_MANY))
        try:
            await connection.raise_recorded(malformed(Problem("id", "is that of a request that is still open")))
        except Refusal as refusal:
            # Under that id, it would read as the end of the other request.
            await connection.refuse(None, refusal)

    async def _unsubscribe(self, connection: Connection, incoming: Incoming) -> None:
        """End a subscription. It is no error if the subscription has just ended by itself."""
        await connection.fields_of(incoming)
        if incoming.id in self._by_id and self._by_id[incoming.id][0] in _SUBSCRIBING:
            self._by_id.pop(incoming.id)[1].cancel()
            await asyncio.sleep(0)  # Lets the cancellation spread, so that no update follows the answer.
        await connection.push("unsubscribed", incoming.id)

    async def _renew(self, connection: Connection, incoming: Incoming) -> None:
        """Take a new key or token, so that the connection can outlive its first one."""

        def require_same_holder(_: Snapshot, caller: Caller) -> None:
            if _holder(caller) != self._holder:
                raise forbidden(Decision(["a connection keeps its agent and user"], code="wrong_agent"))

        bearer = (await connection.fields_of(incoming))["key"]
        await connection.as_caller(require_same_holder, bearer)
        connection.bearer = bearer
        subscriptions.check_again([connection])
        await connection.push("ready", incoming.id, {"agent": self._holder[0]})


async def _refuse_malformed(connection: Connection, incoming: Incoming) -> None:
    await connection.fields_of(incoming)
    await connection.raise_recorded(malformed(Problem("id", "must be text or a whole number without a decimal point")))


def _holder(caller: Caller) -> tuple[str, str]:
    """The agent and the end user that a key or token stands for."""
    return caller.agent.name, caller.user.id if caller.user else ""
