"""One client's socket: who is on it, and how work is done and messages are sent for them."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from django.db import Error as DatabaseError

from reach_base import exact_json
from reach_base.event_loop import in_thread, inline_or_thread
from registry.snapshot import Snapshot, acurrent_snapshot
from routing.api.waiting import Waiters
from routing.api.ws.messages import Id
from routing.calls import history
from routing.calls.errors import Refusal
from routing.calls.gate.authentication import authenticate
from routing.policy.caller import Caller

T = TypeVar("T")
Event = dict[str, Any]
Send = Callable[[Event], Awaitable[None]]
# Runs blocking work on a thread, and gives back its database connection.
Run = Callable[[Callable[[], Any]], Awaitable[Any]]

# A client that takes nothing for this long is dropped, which ends what is being kept for it.
SEND_SECONDS = 10
POLICY_VIOLATION = 1008
SERVICE_RESTART = 1012


class LoggedOut(Refusal):
    """The key or token is no good, so nothing more may be done on this connection."""


class Connection:
    def __init__(self, send: Send, run: Run, waiters: Waiters) -> None:
        self.waiters = waiters
        self.bearer = ""
        self.ended = asyncio.Event()
        # The calls that have had no message yet, which a shutdown waits for.
        self.unanswered: set[Id] = set()
        self._send = send
        self._run = run
        self._sending = asyncio.Lock()

    async def run(self, work: Callable[[], T]) -> T:
        return await _to_its_end(self._run(work))

    async def as_caller(self, work: Callable[[Snapshot, Caller], T], bearer: str | None = None) -> T:
        """Do blocking work for the client. Raises a `Refusal` that is already in the history."""
        return await self.await_as_caller(lambda *asking: self._run(lambda: work(*asking)), bearer)

    async def await_as_caller(self, work: Callable[[Snapshot, Caller], Awaitable[T]], bearer: str | None = None) -> T:
        """The same for work on the event loop. Each authenticates anew, as for a REST request."""

        async def step() -> T:
            caller = None
            try:
                snapshot = await acurrent_snapshot()
                caller = await inline_or_thread(caller_with, snapshot, self.bearer if bearer is None else bearer)
                return await work(snapshot, caller)
            except (Refusal, DatabaseError) as error:
                raise await in_thread(history.recorded, error, caller) from None

        return await _to_its_end(step())

    async def turn_away(self, refusal: Refusal) -> NoReturn:
        """Raises the refusal once it is in the history."""

        def refuse(*_: object) -> None:
            raise refusal

        await self.as_caller(refuse)
        raise refusal

    async def push(self, type_: str, id_: Id, fields: dict[str, Any] | None = None) -> None:
        """Waits while the client is behind, so a request or subscription never has more than one message pending."""
        text = exact_json.dumps_text({"type": type_, "id": id_, **(fields or {})})
        await self._write({"type": "websocket.send", "text": text})
        self.unanswered.discard(id_)

    async def refuse(self, id_: Id, refusal: Refusal, about_earlier_call: bool = False) -> None:
        assert refusal.envelope
        fields: dict[str, Any] = refusal.envelope | {"http_status": refusal.status}
        if about_earlier_call and refusal.status != 409:
            # Not being told about a call must not read as "it changed nothing".
            fields["error"] = fields["error"] | {"side_effect": "unknown"}
        await self.push("refused", id_, fields)
        if isinstance(refusal, LoggedOut):
            await self.close(refusal.failure.code)

    async def close(self, reason: str, code: int = POLICY_VIOLATION) -> None:
        await self._write({"type": "websocket.close", "code": code, "reason": reason})

    async def _write(self, event: Event) -> None:
        async with self._sending:
            if self.ended.is_set():
                return
            try:
                async with asyncio.timeout(SEND_SECONDS):
                    await self._send(event)
            except (OSError, RuntimeError):  # The time ran out, or the client or the server has closed the socket.
                self.ended.set()
            if event["type"] == "websocket.close":
                self.ended.set()


def caller_with(snapshot: Snapshot, bearer: str) -> Caller:
    try:
        return authenticate(snapshot, bearer)
    except Refusal as refusal:
        logged_out = LoggedOut(refusal.status, refusal.failure)
        logged_out.envelope = history.refused(refusal)
        raise logged_out from None


async def _to_its_end(work: Awaitable[T]) -> T:
    """Neither a thread nor a call can be stopped, so a task that is cancelled here still waits for it."""
    running = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await settled(running)
        raise


async def first_of(*work: Coroutine[Any, Any, Any]) -> None:
    """Ends as the first of them does, once the others have been stopped."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await settled(*tasks)
    done.pop().result()


async def settled(*futures: asyncio.Future[Any]) -> None:
    """Waits until all have ended, however they end, and only then lets a cancellation through."""
    together, cancelled = asyncio.gather(*futures, return_exceptions=True), None
    while not together.done():
        try:
            await asyncio.shield(together)
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled
