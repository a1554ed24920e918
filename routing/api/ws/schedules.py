"""Following a schedule: an update for each run that it delivers, also those from while the client was away."""

import asyncio
import logging
from functools import partial
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError

from registry.snapshot import Snapshot
from registry.version import current_version
from routing.api.ws.calls import STORE_PAUSE_SECONDS
from routing.api.ws.connection import Connection
from routing.api.ws.messages import Incoming
from routing.calls.errors import Refusal, overloaded
from routing.policy.caller import Caller
from routing.workflows.schedules import status as schedule_status

logger = logging.getLogger(__name__)

LOOK_SECONDS = 1

_followers: set["_Follower"] = set()
_lookout: asyncio.Task[None] | None = None
# One run or one change to the registry may wake every follower, which must not take a thread for each.
_reading = asyncio.Semaphore(8)


async def follow(connection: Connection, incoming: Incoming) -> None:
    """Lasts until it is refused or cancelled, or the client has gone."""
    global _lookout
    follower = await connection.as_caller(partial(_Follower, connection, incoming))
    if len(_followers) >= settings.REACH_MAX_CALLS:
        await connection.turn_away(overloaded("keeping as many subscriptions"))
    _followers.add(follower)
    if _lookout is None or _lookout.done():
        _lookout = asyncio.create_task(_look_out())
    try:
        await connection.push("subscribed", incoming.id, {"run": follower.after})
        await follower.deliver()
    finally:
        _followers.discard(follower)


class _Follower:
    def __init__(self, connection: Connection, incoming: Incoming, snapshot: Snapshot, caller: Caller) -> None:
        fields = incoming.fields()
        self.connection, self._id, self._name = connection, incoming.id, fields["schedule"]
        self.schedule_id = schedule_status.followed(snapshot, caller, self._name).pk
        self.after = int(
            fields["after"] if "after" in fields else schedule_status.last_delivered().get(self.schedule_id) or 0
        )
        # The registry's version and the key or token with which it was last allowed.
        self.checked = snapshot.version, connection.bearer
        self.stirred = asyncio.Event()

    async def deliver(self) -> None:
        while not self.connection.ended.is_set():
            self.stirred.clear()
            try:
                async with _reading:
                    number, report = await self.connection.as_caller(self._read)
            except Refusal as refusal:
                if refusal.status != 503:
                    raise
                await asyncio.sleep(STORE_PAUSE_SECONDS)
                continue
            if report:
                await self.connection.push("update", self._id, report)
            if number == self.after:
                await self.stirred.wait()
            self.after = number

    def _read(self, snapshot: Snapshot, caller: Caller) -> tuple[int, dict[str, Any] | None]:
        schedule = schedule_status.followed(snapshot, caller, self._name)
        self.schedule_id, self.checked = schedule.pk, (snapshot.version, self.connection.bearer)
        return schedule_status.next_report(snapshot, caller, schedule, self.after)


async def _look_out() -> None:
    """One thread and two queries for all of a process's followers."""
    while _followers:
        try:
            version, latest = await next(iter(_followers)).connection.run(_news)
        except DatabaseError:
            pass  # Nothing can be delivered meanwhile.
        except Exception:
            logger.exception("The schedules' runs could not be looked at, and will be tried again")
        else:
            for follower in _followers:
                behind = (latest.get(follower.schedule_id) or 0) > follower.after
                if behind or follower.checked != (version, follower.connection.bearer):
                    follower.stirred.set()
        await asyncio.sleep(LOOK_SECONDS)


def _news() -> tuple[int, dict[int, int | None]]:
    return current_version(), schedule_status.last_delivered()
