"""Limits how many calls a service runs at once, and how many wait, so that a slow one cannot starve the others.

A running call holds one of the service's *slots*, and a waiting one is in its queue. Both are counted with permits,
which a cluster keeps in Redis. A background call that finds no slot is *parked*, and enqueued again when one is free.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from django.conf import settings

from reach_base.batching import Batcher
from reach_base.deadline import Deadline
from reach_base.event_loop import inline_or_thread
from reach_base.ids import new_id
from reach_base.wiring import not_wired
from registry.snapshot import ServiceEntry
from routing.resilience.health import monitor_of
from routing.resilience.shared_state import PermitChange, local_state, with_state

# How often the first in the queue looks for a slot that another process has freed.
LOOK_SECONDS = 0.025

# Is given the id of a parked call when a slot comes free, and must not block. Set in `reach_site.wiring`.
resume_parked: Callable[[str], object] = not_wired

_held: set["Permit"] = set()
# The calls of this process that wait for each service's slots, first come first served.
_queues: dict[str, deque[asyncio.Event]] = {}
_redis: Batcher[PermitChange, str] = Batcher(
    "permits", lambda changes: with_state(lambda state: state.change_permits(changes))
)


class Permit(NamedTuple):
    """One of a limited number under its key, across the cluster."""

    key: str
    holder: str

    @classmethod
    async def take(cls, key: str, limit: int) -> "Permit | None":
        permit = cls(key, new_id())
        change = PermitChange(*permit, limit)
        if not (await _redis.ado(change) if settings.REACH_CLUSTER else local_state.change_permit(change)):
            return None
        _held.add(permit)
        return permit

    async def release(self) -> None:
        """Give it back, and wake a waiting and a parked call."""
        _held.discard(self)
        change = PermitChange(*self, None)
        # A cluster's permit may have been taken locally while Redis was down, so both are told.
        parked = {local_state.change_permit(change), await _redis.ado(change) if settings.REACH_CLUSTER else ""}
        _wake_first(self.key)
        for task_id in filter(None, parked):
            resume_parked(task_id)


class Permits:
    """What one call holds of the service that it is about to use. Switching to another service gives all of it back."""

    def __init__(self) -> None:
        self._service_id: int | None = None
        self._slot: Permit | None = None
        self._waiting: Permit | None = None
        self._probe: Permit | None = None

    @property
    def is_probe(self) -> bool:
        return self._probe is not None

    def has_slot(self, service: ServiceEntry) -> bool:
        return self._slot is not None and self._service_id == service.id

    async def pass_breaker(self, service: ServiceEntry) -> bool:
        """Say whether the breaker lets the call through. A half-open one lets through one at a time, as its probe."""
        await self._switch_to(service)
        state = monitor_of(service).health.breaker(time.time())
        if state == "half_open":
            self._probe = self._probe or await Permit.take(f"probe:{service.identity}", 1)
        return state == "closed" or (state == "half_open" and self.is_probe)

    async def take_slot(self, service: ServiceEntry) -> bool:
        """Take a free slot, unless that would overtake a call that is already waiting in this process."""
        await self._switch_to(service)
        if not (self._slot or _queues.get(_slots_of(service))):
            self._slot = await Permit.take(_slots_of(service), service.limits["running"])
        return self._slot is not None

    async def join_queue(self, service: ServiceEntry) -> bool:
        """Join the service's queue of waiting calls. False if it is full."""
        await self._switch_to(service)
        key, limit = f"waiting:{service.id}", service.limits["waiting"]
        self._waiting = self._waiting or await Permit.take(key, limit)
        if not self._waiting:
            # Those in the queue take free slots one after another. Until they have, that many more may join.
            free = service.limits["running"] - await inline_or_thread(running_calls, service)
            self._waiting = await Permit.take(key, limit + max(0, free))
        return self._waiting is not None

    async def wait_for_slot(self, service: ServiceEntry, deadline: Deadline) -> bool:
        """Wait in the queue until the call has a slot. False if the queue is full or the deadline passes."""
        if await self.join_queue(service):
            self._slot = await _wait_in_queue(service, deadline)
        if self._slot:
            await self.leave_queue()
        return self._slot is not None

    async def leave_queue(self) -> None:
        if queue := self._waiting:
            self._waiting = None
            await queue.release()

    def hand_over_slot(self) -> Permit | None:
        """Give the slot away, for a driver that was abandoned and still occupies the service."""
        slot, self._slot = self._slot, None
        return slot

    async def release(self) -> None:
        """Give back all that is held. Harmless when repeated."""
        held, self._slot, self._waiting, self._probe = (self._slot, self._waiting, self._probe), None, None, None
        for permit in filter(None, held):
            await permit.release()

    async def _switch_to(self, service: ServiceEntry) -> None:
        if self._service_id not in (None, service.id):
            await self.release()
        self._service_id = service.id


def park(service: ServiceEntry, task_id: str) -> None:
    """Have `resume_parked` called with the id when one of the service's calls ends."""
    with_state(lambda state: state.park(_slots_of(service), task_id))


async def wake_parked(service: ServiceEntry) -> None:
    """Resume the longest-parked call, as the end of a call would."""
    await Permit(_slots_of(service), "").release()


def running_calls(service: ServiceEntry) -> int:
    return with_state(lambda state: state.count(_slots_of(service)))


def renew_permits() -> None:
    """Keep this process's permits from lapsing in Redis."""
    if held := list(_held):
        with_state(lambda state: state.renew(held))


def _slots_of(service: ServiceEntry) -> str:
    return f"running:{service.id}"


async def _wait_in_queue(service: ServiceEntry, deadline: Deadline) -> Permit | None:
    key, turn = _slots_of(service), asyncio.Event()
    queue = _queues.setdefault(key, deque())
    queue.append(turn)
    try:
        while not deadline.passed():
            turn.clear()
            first = queue[0] is turn
            if first and (slot := await Permit.take(key, service.limits["running"])):
                return slot
            with suppress(TimeoutError):
                async with asyncio.timeout(min(LOOK_SECONDS, deadline.remaining()) if first else deadline.remaining()):
                    await turn.wait()
        return None
    finally:
        queue.remove(turn)
        _wake_first(key)


def _wake_first(key: str) -> None:
    if queue := _queues.get(key):
        queue[0].set()
