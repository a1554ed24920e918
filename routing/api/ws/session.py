"""Reads an authenticated client's messages, and gives each request a task of its own."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from reach_base.problems import Problem
from registry.snapshot import Snapshot
from routing.api.http import FAILED_UNEXPECTEDLY
from routing.api.ws import calls, subscriptions
from routing.api.ws.connection import SERVICE_RESTART, Connection, first_of, wait_for_all
from routing.api.ws.messages import Id, Incoming, Receive, next_message
from routing.calls.errors import Failure, Refusal, forbidden
from routing.calls.request import malformed
from routing.policy.caller import Caller, Decision

logger = logging.getLogger(__name__)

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
                await self._handle(_refuse_while_stopping, incoming)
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


async def _refuse_while_stopping(connection: Connection, _: Incoming) -> None:
    await connection.raise_recorded(Refusal(503, _STOPPING))


async def _refuse_malformed(connection: Connection, incoming: Incoming) -> None:
    await connection.fields_of(incoming)
    await connection.raise_recorded(malformed(Problem("id", "must be text or a whole number without a decimal point")))


def _holder(caller: Caller) -> tuple[str, str]:
    """The agent and the end user that a key or token stands for."""
    return caller.agent.name, caller.user.id if caller.user else ""
