"""The `call`, `watch` and `cancel` messages, each of which is answered with a call's statuses until it ends."""

import asyncio
from collections.abc import AsyncIterator

from reach_base.event_loop import inline_or_thread
from registry.snapshot import Snapshot
from routing.api.ws.connection import Connection, Id, Incoming
from routing.calls import gate, interventions, receipts
from routing.calls.envelope import Envelope, awaiting_receipt, call_envelope
from routing.calls.errors import Refusal
from routing.calls.paging import result_page
from routing.calls.request import CallRequest, checked_select
from routing.calls.selections import selected_envelope
from routing.calls.states import UNFINISHED
from routing.calls.visibility import calls_of, find_call
from routing.policy.caller import Caller

# A change ends the wait at once. This only limits how long a call that has vanished goes unnoticed.
RECHECK_SECONDS = 60
STORE_PAUSE_SECONDS = 2


async def call(connection: Connection, incoming: Incoming) -> None:
    async def submit(snapshot: Snapshot, caller: Caller) -> gate.Answer:
        request = await inline_or_thread(
            lambda: CallRequest.parse(incoming.fields(), connection.ended.is_set, times_out_unseen=True)
        )
        return await gate.asubmit(snapshot, caller, request)

    answer = await connection.await_as_caller(submit)
    await _follow(connection, incoming.id, answer.envelope, answer.wait_seconds, incoming.body.get("select"))


async def watch(connection: Connection, incoming: Incoming) -> None:
    def read(_: Snapshot, caller: Caller) -> Envelope:
        return result_page(caller, **incoming.fields())

    await _follow(connection, incoming.id, await connection.as_caller(read), select=incoming.body.get("select"))


async def cancel(connection: Connection, incoming: Incoming) -> None:
    def stop(_: Snapshot, caller: Caller) -> Envelope:
        return call_envelope(interventions.cancel(find_call(calls_of(caller), incoming.fields()["task_id"]).pk))

    # A workflow may first have steps to undo.
    await _follow(connection, incoming.id, await connection.as_caller(stop))


async def progress(
    connection: Connection, envelope: Envelope, wait_seconds: float = 0, select: str | None = None
) -> AsyncIterator[Envelope]:
    """Yield what REST would answer, after waiting up to `wait_seconds`, and then each later status until the last."""
    task_id, revision = envelope["task_id"], -1

    def read(_: Snapshot, caller: Caller) -> tuple[int, Envelope]:
        row = find_call(calls_of(caller), task_id)
        return row.revision, selected_envelope(row, checked_select(select))

    async def latest() -> tuple[int, Envelope]:
        """The current state, or the last known one while the database is down."""
        try:
            return await connection.as_caller(read)
        except Refusal as refusal:
            if refusal.status != 503:
                raise
        await asyncio.sleep(STORE_PAUSE_SECONDS)
        return revision, envelope

    if wait_seconds and envelope["status"] in UNFINISHED:
        await connection.waiters.wait(task_id, wait_seconds, until_held=True)
        revision, envelope = await latest()
    yield envelope
    while (sent := envelope["status"]) in UNFINISHED:
        await connection.waiters.wait(task_id, RECHECK_SECONDS, revision)
        revision, envelope = await latest()
        if envelope["status"] != sent:
            yield envelope


async def _follow(
    connection: Connection, id_: Id, first: Envelope, wait_seconds: float = 0, select: str | None = None
) -> None:
    """Push a call's statuses. A write's outcome counts as heard once it is sent on a connection that is still open."""
    try:
        async for envelope in progress(connection, first, wait_seconds, select):
            await connection.push("status" if envelope["status"] in UNFINISHED else "result", id_, envelope)
            if (task_id := awaiting_receipt(envelope)) and not connection.ended.is_set():
                receipts.note(task_id)
    except Refusal as refusal:
        await connection.refuse(id_, refusal, about_earlier_call=True)
