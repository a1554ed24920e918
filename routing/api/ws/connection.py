"""One client's connection: reading its messages, running work under its key, and sending it messages."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from django.conf import settings
from django.db import Error as DatabaseError

from reach_base import exact_json
from reach_base.event_loop import in_thread, inline_or_thread
from reach_base.problems import InvalidInput, Problem
from reach_base.schemas import Schema, object_schema
from registry.manifests.kinds.base import NAME
from registry.snapshot import Snapshot, acurrent_snapshot
from routing.api.http import refusal_envelope
from routing.api.waiting import Waiters
from routing.calls import history
from routing.calls.errors import Refusal
from routing.calls.gate.authentication import authenticate
from routing.calls.request import CALL_SCHEMA, ID, SELECT, malformed, without_nulls
from routing.policy.caller import Caller

Id = str | int | None
Event = dict[str, Any]
Receive = Callable[[], Awaitable[Event]]

_HEAD = {"type": {}, "id": ID | {"type": ["string", "integer"]}}
_SUBSCRIBED = {
    name: CALL_SCHEMA["properties"][name] for name in ("capability", "params", "select", "trace_id", "timeout_ms")
}
_INTERVAL = {"type": "number", "minimum": 1, "maximum": 86_400}
_RUN_NUMBER = {"type": "integer", "minimum": 0, "maximum": 2**63 - 1}
_SCHEMAS = {
    "auth": object_schema(_HEAD | {"key": {"type": "string"}}, "key"),
    # The gate's own parser checks the rest of a call, and the context of a subscription.
    "call": object_schema(_HEAD, "id") | {"additionalProperties": True},
    "watch": object_schema(_HEAD | {"task_id": ID, "select": SELECT}, "id", "task_id"),
    "cancel": object_schema(_HEAD | {"task_id": ID}, "id", "task_id"),
    "subscribe": object_schema(_HEAD | _SUBSCRIBED | {"context": {}, "interval_sec": _INTERVAL}, "id", "capability"),
    "follow": object_schema(_HEAD | {"schedule": NAME, "after": _RUN_NUMBER}, "id", "schedule"),
    "unsubscribe": object_schema(_HEAD, "id"),
}
_TYPED = Schema({"type": "object", "required": ["type"], "properties": {"type": {"enum": list(_SCHEMAS)}}})
_BY_TYPE = {name: Schema(schema) for name, schema in _SCHEMAS.items()}
_ID = Schema(_HEAD["id"])


@dataclass(frozen=True)
class Incoming:
    """A client's message. Even a malformed one has its type and id if they can be read, to be refused under that id."""

    type: str = ""
    id: Id = None
    body: Any = None
    problems: Sequence[Problem] = ()

    @classmethod
    def parse(cls, data: str | bytes) -> "Incoming":
        problems: Sequence[Problem] = ()
        body = None
        try:
            body = without_nulls(exact_json.loads_strict(data, settings.REACH_MAX_REQUEST_DEPTH))
        except InvalidInput as error:
            problems = error.problems
            with suppress(InvalidInput):
                body = exact_json.loads(data)
        head = body if isinstance(body, dict) else {}
        type_, id_ = head["type"] if isinstance(head.get("type"), str) else "", head.get("id")
        problems = problems or _BY_TYPE.get(type_, _TYPED).problems(body)
        usable = isinstance(id_, str | int) and not (problems and _ID.problems(id_))
        return cls(type_, id_ if usable else None, body, problems)

    def fields(self) -> dict[str, Any]:
        """Return all but the type and id. Raises `Refusal` if the message is malformed."""
        if self.problems:
            raise malformed(*self.problems)
        return {name: value for name, value in self.body.items() if name not in _HEAD}


async def next_message(receive: Receive) -> Incoming | None:
    """Wait for the client's next message. None once the client has gone."""
    event = await receive()
    if event["type"] != "websocket.receive":
        return None
    return await inline_or_thread(Incoming.parse, event["bytes"] if event.get("text") is None else event["text"])


T = TypeVar("T")
Send = Callable[[Event], Awaitable[None]]
# Runs blocking work on a thread, and gives back its database connection.
Run = Callable[[Callable[[], Any]], Awaitable[Any]]

# A client that takes no message for this long is dropped, which ends its subscriptions.
SEND_SECONDS = 10
POLICY_VIOLATION = 1008
SERVICE_RESTART = 1012


class Unauthenticated(Refusal):
    """The key or token is not valid, so the connection must be closed."""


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
        """Run blocking work on a thread."""
        return await _run_to_end(self._run(work))

    async def as_caller(self, work: Callable[[Snapshot, Caller], T], bearer: str | None = None) -> T:
        """Authenticate the client again, and run blocking work as that caller. Raises a `Refusal` that is recorded."""
        return await self.await_as_caller(lambda *asking: self._run(lambda: work(*asking)), bearer)

    async def await_as_caller(self, work: Callable[[Snapshot, Caller], Awaitable[T]], bearer: str | None = None) -> T:
        """`as_caller` for work on the event loop."""

        async def step() -> T:
            caller = None
            try:
                snapshot = await acurrent_snapshot()
                caller = await inline_or_thread(caller_with, snapshot, self.bearer if bearer is None else bearer)
                return await work(snapshot, caller)
            except (Refusal, DatabaseError) as error:
                raise await in_thread(history.recorded, error, caller) from None

        return await _run_to_end(step())

    async def fields_of(self, incoming: Incoming) -> dict[str, Any]:
        """Return a message's fields. Raises a recorded `Refusal` if the key is bad or the message is malformed."""
        return await self.as_caller(lambda *_: incoming.fields())

    async def raise_recorded(self, refusal: Refusal) -> NoReturn:
        """Record the refusal under the client's name, and raise it."""

        async def fail(*_: object) -> None:
            raise refusal

        await self.await_as_caller(fail)
        raise refusal

    async def push(self, type_: str, id_: Id, fields: dict[str, Any] | None = None) -> None:
        """Send a message. This waits while the client is behind, so a request has at most one message pending."""
        text = exact_json.dumps_text({"type": type_, "id": id_, **(fields or {})})
        await self._write({"type": "websocket.send", "text": text})
        self.unanswered.discard(id_)

    async def refuse(self, id_: Id, refusal: Refusal, about_earlier_call: bool = False) -> None:
        """Send a refusal, and close the connection if it is about the key."""
        await self.push("refused", id_, refusal_envelope(refusal, about_earlier_call) | {"http_status": refusal.status})
        if isinstance(refusal, Unauthenticated):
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
    """Authenticate a key or token. Raises an `Unauthenticated` that is recorded."""
    try:
        return authenticate(snapshot, bearer)
    except Refusal as refusal:
        failed = Unauthenticated(refusal.status, refusal.failure)
        failed.envelope = history.refused(refusal)
        raise failed from None


async def _run_to_end(work: Awaitable[T]) -> T:
    """Wait for the work even if this task is cancelled, since neither a thread nor a call can be stopped."""
    running = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await wait_for_all(running)
        raise


async def first_of(*work: Coroutine[Any, Any, Any]) -> None:
    """Run the coroutines until one ends, cancel the others, and raise whatever the first raised."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await wait_for_all(*tasks)
    done.pop().result()


async def wait_for_all(*futures: asyncio.Future[Any]) -> None:
    """Wait until all have ended, however they end. A cancellation is raised only afterwards."""
    together, cancelled = asyncio.gather(*futures, return_exceptions=True), None
    while not together.done():
        try:
            await asyncio.shield(together)
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled
