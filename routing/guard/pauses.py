"""What an emergency stop leaves open."""

from collections.abc import Sequence

from registry.compiled import RouteEntry
from registry.snapshot import Snapshot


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
