"""Lets requests wait for a call to end or change on the event loop, holding no thread and no connection."""

import asyncio
from contextlib import suppress

from django.db import Error as DatabaseError

from reach_base.batching import Batcher
from reach_base.store.statements import select
from routing.calls import broker
from routing.calls.models import Call
from routing.calls.states import UNFINISHED

# A notice can be lost with Redis. One query for all waiters catches those, and the changes before the end.
CHECK_SECONDS = 0.5


class _Waiter(asyncio.Event):
    def __init__(self, until_held: bool) -> None:
        super().__init__()
        self.until_held = until_held


class Waiters:
    def __init__(self) -> None:
        # By task, each with the revision that its waiter has seen, or None if only the end will do.
        self._events: dict[str, dict[_Waiter, int | None]] = {}
        self._closed = False
        # For those who have more to do at a shutdown than stop waiting.
        self.closing = asyncio.Event()

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._checker = asyncio.create_task(self._check_rows())
        broker.notify_waiters = self._notice

    def close(self) -> None:
        """Answer everyone now, so that a shutdown does not wait for long polls. Safe in a signal handler."""
        self._closed = True
        self._loop.call_soon_threadsafe(self.closing.set)
        for task_id in list(self._events):
            self._notice(task_id)

    async def wait(self, task_id: str, seconds: float, revision: int | None = None, until_held: bool = False) -> None:
        """Until the call ends or, given a revision, has another. Closing does not cut that kind short.

        `until_held` is for the request that made the call, which is not kept waiting for a person.
        """
        event = _Waiter(until_held)
        self._events.setdefault(task_id, {})[event] = revision
        try:
            if not self._closed or revision is not None:
                await self._check(task_id)
                with suppress(TimeoutError):
                    await asyncio.wait_for(event.wait(), seconds)
        finally:
            del self._events[task_id][event]
            if not self._events[task_id]:
                del self._events[task_id]

    def _notice(self, task_id: str) -> None:
        if task_id in self._events:
            self._loop.call_soon_threadsafe(self._wake, task_id)

    def _wake(self, task_id: str) -> None:
        for event in self._events.get(task_id, ()):
            event.set()

    async def _check_rows(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            await asyncio.gather(*map(self._check, list(self._events)))

    async def _check(self, task_id: str) -> None:
        if state := await _state_reader.ado(task_id):
            revision, status, waits_for = state
            held = waits_for in (Call.Wait.VOTE, Call.Wait.CHECK)
            for event, seen in self._events.get(task_id, {}).items():
                if status not in UNFINISHED or (seen is not None and seen < revision) or (held and event.until_held):
                    event.set()


def _states_of(task_ids: list[str]) -> list[tuple[int, str, str] | None]:
    try:
        marks = ", ".join(["%s"] * len(task_ids))
        rows = select(
            f"SELECT task_id, revision, status, waits_for FROM calls_call WHERE task_id IN ({marks})", task_ids
        )
        found = {row[0]: row[1:] for row in rows}
    except DatabaseError:
        found = {}
    return list(map(found.get, task_ids))


_state_reader = Batcher("waiters", _states_of)
