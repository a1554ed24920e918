"""Tells whether an HTTP client was still there to be sent a write's outcome."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from routing.calls import receipts

Receive = Callable[[], Awaitable[dict[str, Any]]]


@asynccontextmanager
async def delivering(task_id: str, receive: Receive) -> AsyncIterator[None]:
    """Around the sending of a reply: notes a receipt for that task, if one is given and the client has not left."""
    heard = task_id and not await _has_left(receive)
    yield
    if heard:
        receipts.note(task_id)


async def _has_left(receive: Receive) -> bool:
    """Asked beforehand: sending to a client that has left raises nothing, and afterwards all look as if they had."""
    with suppress(TimeoutError):
        async with asyncio.timeout(0):
            return (await receive())["type"] == "http.disconnect"
    return False
