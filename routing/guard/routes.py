"""The order in which a call tries its routes."""

import time
from collections.abc import Sequence

from registry.compiled import RouteEntry
from registry.snapshot import Snapshot
from routing.guard.health import HEALTHY_ABOVE
from routing.guard.monitors import monitor_of
from routing.guard.slots import running_calls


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
