"""What one call holds at one service: a slot or a place in line, and perhaps the breaker's one trial."""

import time

from reach_base.deadline import Deadline
from reach_base.event_loop import inline_or_thread
from registry.compiled import ServiceEntry
from routing.guard import slots
from routing.guard.monitors import monitor_of
from routing.guard.slots import Place


class Seat:
    def __init__(self) -> None:
        self._service_id: int | None = None
        self._slot: Place | None = None
        self._line: Place | None = None
        self._trial: Place | None = None

    @property
    def is_trial(self) -> bool:
        return self._trial is not None

    def has_slot(self, service: ServiceEntry) -> bool:
        return self._slot is not None and self._service_id == service.id

    def passes_breaker(self, service: ServiceEntry) -> bool:
        """A half-open breaker lets one call through at a time."""
        self._turn_to(service)
        state = monitor_of(service).health.breaker(time.time())
        if state == "half_open":
            self._trial = self._trial or Place.take(f"trial:{service.identity}", 1)
        return state == "closed" or (state == "half_open" and self.is_trial)

    def take_slot(self, service: ServiceEntry) -> bool:
        self._turn_to(service)
        self._slot = self._slot or slots.take_slot(service)
        return self._slot is not None

    def join_line(self, service: ServiceEntry) -> bool:
        self._turn_to(service)
        self._line = self._line or slots.join_line(service)
        return self._line is not None

    async def wait_for_slot(self, service: ServiceEntry, deadline: Deadline) -> bool:
        if await inline_or_thread(self.join_line, service):
            self._slot = await slots.wait_for_slot(service, deadline)
        if self._slot:
            await inline_or_thread(self.leave_line)
        return self._slot is not None

    def leave_line(self) -> None:
        if self._line:
            self._line.leave()
            self._line = None

    def hand_over_slot(self) -> Place | None:
        """For a driver that was abandoned, and still occupies the service."""
        slot, self._slot = self._slot, None
        return slot

    def leave(self) -> None:
        for place in filter(None, (self._slot, self._line, self._trial)):
            place.leave()
        self._slot = self._line = self._trial = None

    def _turn_to(self, service: ServiceEntry) -> None:
        if self._service_id != service.id:
            self.leave()
            self._service_id = service.id
