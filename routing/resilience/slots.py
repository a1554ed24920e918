"""Limits how many calls a service runs at once, and how many wait, so that a slow one cannot starve the others."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from django.conf import settings

from reach_base import event_loop
from reach_base.deadline import Deadline
from reach_base.event_loop import inline_or_thread
from reach_base.ids import new_id
from reach_base.wiring import not_wired
from registry.snapshot import ServiceEntry
from routing.resilience.monitors import monitor_of
from routing.resilience.shared_state import local_state, with_state

# How often the first in line looks for a slot that another process has freed.
LOOK_SECONDS = 0.025

# Is given the id of a parked call when a slot comes free. Set in `reach_site.wiring`.
resume_parked: Callable[[str], object] = not_wired

_held: set[tuple[str, str]] = set()
# Changed only on the event loop.
_lines: dict[str, deque[asyncio.Event]] = {}


class Permit:
    """One of a limited number, across the cluster."""

    def __init__(self, key: str) -> None:
        self._key, self._holder = key, new_id()

    @classmethod
    def take(cls, key: str, limit: int) -> "Permit | None":
        place = cls(key)
        if not with_state(lambda state: state.enter(key, place._holder, limit)):
            return None
        _held.add((key, place._holder))
        return place

    def leave(self) -> None:
        """Harmless when repeated."""
        if (self._key, self._holder) in _held:
            _leave(self._key, self._holder)


def take_slot(service: ServiceEntry) -> Permit | None:
    """Nobody overtakes a call that is already waiting in this process."""
    return None if _lines.get(_running(service)) else Permit.take(_running(service), service.limits["running"])


def join_line(service: ServiceEntry) -> Permit | None:
    """Those in line take free slots one after another. Until they have, that many more may join."""
    key, limit = f"waiting:{service.id}", service.limits["waiting"]
    return Permit.take(key, limit) or Permit.take(
        key, limit + max(0, service.limits["running"] - running_calls(service))
    )


async def wait_for_slot(service: ServiceEntry, deadline: Deadline) -> Permit | None:
    """For a call that has joined the line."""
    key, turn = _running(service), asyncio.Event()
    line = _lines.setdefault(key, deque())
    line.append(turn)
    try:
        while not deadline.passed():
            turn.clear()
            first = line[0] is turn
            if first and (slot := await event_loop.inline_or_thread(Permit.take, key, service.limits["running"])):
                return slot
            with suppress(TimeoutError):
                async with asyncio.timeout(min(LOOK_SECONDS, deadline.remaining()) if first else deadline.remaining()):
                    await turn.wait()
        return None
    finally:
        line.remove(turn)
        _wake_first(key)


def park(service: ServiceEntry, task_id: str) -> None:
    """Have `resume_parked` called with the id when one of the service's calls ends."""
    with_state(lambda state: state.park(_running(service), task_id))


def wake_parked(service: ServiceEntry) -> None:
    _leave(_running(service), "")


def running_calls(service: ServiceEntry) -> int:
    return with_state(lambda state: state.count(_running(service)))


def renew_permits() -> None:
    if held := list(_held):
        with_state(lambda state: state.renew(held))


def _running(service: ServiceEntry) -> str:
    return f"running:{service.id}"


def _leave(key: str, holder: str) -> None:
    # The place may have been taken while Redis was down, so both are told.
    parked = {with_state(lambda state: state.leave(key, holder))}
    parked.add(local_state.leave(key, holder) if settings.REACH_CLUSTER else None)
    _held.discard((key, holder))
    if _lines.get(key):
        event_loop.the_loop().call_soon_threadsafe(_wake_first, key)
    for task_id in filter(None, parked):
        if event_loop.on_loop():
            event_loop.spawn(event_loop.in_thread(resume_parked, task_id))
        else:
            resume_parked(task_id)


def _wake_first(key: str) -> None:
    if line := _lines.get(key):
        line[0].set()


class Permits:
    def __init__(self) -> None:
        self._service_id: int | None = None
        self._slot: Permit | None = None
        self._line: Permit | None = None
        self._probe: Permit | None = None

    @property
    def is_probe(self) -> bool:
        return self._probe is not None

    def has_slot(self, service: ServiceEntry) -> bool:
        return self._slot is not None and self._service_id == service.id

    def passes_breaker(self, service: ServiceEntry) -> bool:
        """A half-open breaker lets one call through at a time."""
        self._turn_to(service)
        state = monitor_of(service).health.breaker(time.time())
        if state == "half_open":
            self._probe = self._probe or Permit.take(f"probe:{service.identity}", 1)
        return state == "closed" or (state == "half_open" and self.is_probe)

    def take_slot(self, service: ServiceEntry) -> bool:
        self._turn_to(service)
        self._slot = self._slot or take_slot(service)
        return self._slot is not None

    def join_line(self, service: ServiceEntry) -> bool:
        self._turn_to(service)
        self._line = self._line or join_line(service)
        return self._line is not None

    async def wait_for_slot(self, service: ServiceEntry, deadline: Deadline) -> bool:
        if await inline_or_thread(self.join_line, service):
            self._slot = await wait_for_slot(service, deadline)
        if self._slot:
            await inline_or_thread(self.leave_line)
        return self._slot is not None

    def leave_line(self) -> None:
        if self._line:
            self._line.leave()
            self._line = None

    def hand_over_slot(self) -> Permit | None:
        """For a driver that was abandoned, and still occupies the service."""
        slot, self._slot = self._slot, None
        return slot

    def leave(self) -> None:
        for place in filter(None, (self._slot, self._line, self._probe)):
            place.leave()
        self._slot = self._line = self._probe = None

    def _turn_to(self, service: ServiceEntry) -> None:
        if self._service_id != service.id:
            self.leave()
            self._service_id = service.id
