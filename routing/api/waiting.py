"""Lets requests wait for a call to end on the event loop, holding no thread and no connection."""

import asyncio
from contextlib import suppress

from django.db import Error as DatabaseError

from audit.rows import release_connection
from routing.calls import notices
from routing.calls.models import Call

# A notice can be lost with Redis. One query for all waiters catches those.
CHECK_SECONDS = 0.5
_BATCH = 500


class Waiters:
    def __init__(self) -> None:
        self._events: dict[str, set[asyncio.Event]] = {}
        self._closed = False

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._checker = asyncio.create_task(self._check_rows())
        notices.listeners.append(self._notice)

    def close(self) -> None:
        """Answer everyone now, so that a shutdown does not wait for long polls. Safe in a signal handler."""
        self._closed = True
        for task_id in list(self._events):
            self._notice(task_id)

    async def wait(self, task_id: str, seconds: float) -> None:
        event = asyncio.Event()
        self._events.setdefault(task_id, set()).add(event)
        try:
            if not self._closed and not await asyncio.to_thread(_finished_among, [task_id]):
                with suppress(TimeoutError):
                    await asyncio.wait_for(event.wait(), seconds)
        finally:
            self._events[task_id].discard(event)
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
            waited_for = list(self._events)
            for start in range(0, len(waited_for), _BATCH):
                for task_id in await asyncio.to_thread(_finished_among, waited_for[start : start + _BATCH]):
                    self._wake(task_id)


def _finished_among(task_ids: list[str]) -> list[str]:
    try:
        return list(Call.objects.filter(pk__in=task_ids, finished_at__isnull=False).values_list("pk", flat=True))
    except DatabaseError:
        return []
    finally:
        release_connection()
