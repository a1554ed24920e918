"""Calls that go on in this process after their request has been answered."""

import asyncio
from contextlib import suppress
from typing import Any

from django.db import Error as DatabaseError

from routing.calls.models import Call, load_call

LOOK_AGAIN_SECONDS = 1

_running: set[asyncio.Task[Any]] = set()


async def unless_done(task: asyncio.Task[Any], task_id: str, seconds: float) -> Call | None:
    """Wait for the task that makes a call. If it takes over `seconds`, leave it running, and give the stored call.

    Nobody is told of a call before it is stored, since until then it may yet be refused.
    """
    while (await asyncio.wait([task], timeout=seconds))[1]:
        with suppress(DatabaseError):
            if (call := await load_call(task_id)) and not task.done():
                _running.add(task)
                task.add_done_callback(_running.discard)
                return call
        seconds = LOOK_AGAIN_SECONDS
    return None


async def drain() -> None:
    """Wait for them all. A server that stops waits only for its requests, and would leave such a write `unknown`."""
    if _running:
        await asyncio.wait(_running)
