"""Chooses a call's routes: which are not paused, in what order to try them, and when to retry one."""

import math
import random
import time
from collections.abc import Callable, Sequence

from reach_base.deadline import Deadline
from registry.adapters.errors import AdapterError, BusinessRefusal, InProgress
from registry.snapshot import CapabilityEntry, RouteEntry, Snapshot
from routing.resilience.health import HEALTHY_ABOVE, monitor_of
from routing.resilience.slots import running_calls


def ranked(snapshot: Snapshot, routes: Sequence[RouteEntry]) -> list[RouteEntry]:
    """Order routes: the healthy ones by priority and then by load, and then the rest by score."""
    if len(routes) == 1:
        return list(routes)
    now, priorities = time.time(), [route.priority for route in routes]

    def rank(route: RouteEntry) -> tuple[int, float, int]:
        service = snapshot.services[route.service]
        score = monitor_of(service).health.score(now)
        # Counting costs a cluster a round trip, so it is done only to break a tie.
        load = running_calls(service) if priorities.count(route.priority) > 1 else 0
        return (0 if score > HEALTHY_ABOVE else 100 - score, route.priority, load)

    return sorted(routes, key=rank)


def quality(snapshot: Snapshot, routes: Sequence[RouteEntry]) -> int:
    """Return the best health score of these routes. A workflow has no service, and scores 100."""
    services = (snapshot.services[route.service] for route in routes if route.service in snapshot.services)
    return max((monitor_of(service).health.score(time.time()) for service in services), default=100)


class Paused(Exception):
    """An emergency stop covers the call. The message names what is paused."""


def unpaused_routes(
    snapshot: Snapshot, agent: str, is_write: bool, routes: Sequence[RouteEntry]
) -> Sequence[RouteEntry]:
    """Leave out the routes under an emergency stop. Raises `Paused` if none is left."""
    if not snapshot.pauses:
        return routes
    if ("agent", agent) in snapshot.pauses:
        raise Paused(f"agent {agent}")
    if is_write and ("writes", "") in snapshot.pauses:
        raise Paused("all writes")
    if remaining := [route for route in routes if ("service", route.service) not in snapshot.pauses]:
        return remaining
    raise Paused(f"service {routes[0].service}")


FIRST_BACKOFF = 0.2
LONGEST_BACKOFF = 1.6


class RetryPlan:
    """Chooses a call's next route and the wait before it. Whether a repeat is safe is for its caller to say.

    Every route is tried once, best first. Only going back to one is a retry, and `budget_allows` must agree to it.
    """

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._retries = 0
        self._times_in_progress = 0
        # For each route that has failed: when it may be tried again.
        self._ready_at: dict[int, float] = {}

    def retries_left(self, capability: CapabilityEntry) -> int:
        return max(0, capability.retries - self._retries)

    def has_tried(self, route: int) -> bool:
        return route in self._ready_at

    def has_untried(self, routes: Sequence[int]) -> bool:
        return not all(map(self.has_tried, routes))

    def next_route(self, routes: Sequence[int]) -> int:
        return min(routes, key=lambda route: self._ready_at.get(route, 0.0))

    def wait_after(
        self,
        route: int,
        error: AdapterError,
        worth_waiting: bool,
        routes: Sequence[int],
        capability: CapabilityEntry,
        budget_allows: Callable[[int], bool],
    ) -> float | None:
        """Note a failure, and return the seconds until the next attempt on one of `routes`, or None to give up."""
        if isinstance(error, BusinessRefusal) or self._deadline.passed():
            return None
        if isinstance(error, InProgress):
            return self._wait_for_original(route, error)
        pause = max(error.retry_after or 0.0, _backoff(self._retries))
        self._ready_at[route] = time.monotonic() + pause if worth_waiting else math.inf
        if not self.has_tried(following := self.next_route(routes)):
            return 0.0
        ready_at = self._ready_at[following]
        if not self.retries_left(capability) or ready_at >= self._deadline.at or not budget_allows(following):
            return None
        self._retries += 1
        return max(0.0, ready_at - time.monotonic())

    def _wait_for_original(self, route: int, error: InProgress) -> float | None:
        """Return the wait before asking again about a write that the service is still working on.

        Only asking can tell its outcome, so this costs no retry and goes on until the deadline.
        """
        left = self._deadline.remaining()
        pause = max(error.retry_after or 0.0, FIRST_BACKOFF / 2, min(_backoff(self._times_in_progress), left / 2))
        self._times_in_progress += 1
        self._ready_at[route] = time.monotonic() + pause
        return pause if pause < left else None


def _backoff(earlier_pauses: int) -> float:
    return min(FIRST_BACKOFF * 2 ** min(earlier_pauses, 10), LONGEST_BACKOFF) * random.uniform(0.75, 1.0)
