"""Which of its routes a call may take under an emergency stop, and the order in which it tries them."""

import time
from collections.abc import Sequence

from registry.snapshot import RouteEntry, Snapshot
from routing.resilience.health import HEALTHY_ABOVE
from routing.resilience.monitors import monitor_of
from routing.resilience.slots import running_calls


def ranked(snapshot: Snapshot, routes: Sequence[RouteEntry]) -> list[RouteEntry]:
    """Healthy ones first, by priority and then by load. The rest follow, best score first, and are still tried."""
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
    """The score of the best of these routes. A workflow's leads to no service that could fail."""
    services = (snapshot.services[route.service] for route in routes if route.service in snapshot.services)
    return max((monitor_of(service).health.score(time.time()) for service in services), default=100)


class Paused(Exception):
    """The message names what is paused."""


def open_routes(snapshot: Snapshot, agent: str, is_write: bool, routes: Sequence[RouteEntry]) -> Sequence[RouteEntry]:
    """Raises `Paused` if that leaves none."""
    if not snapshot.pauses:
        return routes
    if ("agent", agent) in snapshot.pauses:
        raise Paused(f"agent {agent}")
    if is_write and ("writes", "") in snapshot.pauses:
        raise Paused("all writes")
    if remaining := [route for route in routes if ("service", route.service) not in snapshot.pauses]:
        return remaining
    raise Paused(f"service {routes[0].service}")
