"""Sheds load at the gate, before anything is recorded."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.conf import settings

from reach_base.store import statements
from registry.snapshot import CapabilityEntry, RouteEntry, ServiceEntry, Snapshot
from registry.snapshot.flows import WORKFLOW
from routing.calls.errors import BUSY_SECONDS, Failure, Refusal, overloaded, try_later
from routing.calls.request import CallRequest
from routing.policy.caller import Caller
from routing.resilience import budgets
from routing.resilience.rate_limits import Exceeded, take_tokens
from routing.resilience.routes import Paused, open_routes, ranked
from routing.resilience.slots import Permits

PAUSED_SECONDS = 60

_places = threading.Semaphore(settings.REACH_MAX_CALLS)


def unpaused(snapshot: Snapshot, caller: Caller, is_write: bool, routes: Sequence[RouteEntry]) -> Sequence[RouteEntry]:
    try:
        return open_routes(snapshot, caller.agent.name, is_write, routes)
    except Paused as pause:
        raise try_later(503, "paused", f"An operator has paused {pause}.", PAUSED_SECONDS) from None


def time_left(caller: Caller, request: CallRequest) -> int | None:
    """What the trace's budget has left, if it has one."""
    budget = None if request.dry_run else request.context.get("budget_ms")
    if request.fallback_for or not (request.names_trace or budget):
        return None
    if (left := budgets.time_left(caller.agent.id, request.trace_id, budget and int(budget))) == 0:
        hint = "Make no more calls for this task. Answer with what you have."
        raise Refusal(409, Failure("budget_exhausted", "The trace has used up its time budget.", hint, "guard"))
    return left


@contextmanager
def process_slot() -> Iterator[None]:
    if not _places.acquire(blocking=False):
        raise overloaded("running as many calls")
    try:
        yield
    finally:
        _places.release()


@contextmanager
def search_slot(caller: Caller) -> Iterator[None]:
    """Searches have the agent's rate limit, in a bucket of their own, and share the process's places with calls."""
    if limit := take_tokens(caller.agent, use="search"):
        raise try_later(429, "rate_limited", f"The rate limit of {limit.whose} is reached.", limit.seconds)
    with process_slot():
        yield


def admit(
    snapshot: Snapshot,
    caller: Caller,
    capability: CapabilityEntry,
    routes: Sequence[RouteEntry],
    permits: Permits | None,
) -> RouteEntry:
    """The best route that has room and tokens. With a `permits` the call is to run now, and otherwise to be queued."""
    exceeded: list[Exceeded] = []
    services = [(route, snapshot.services[route.service]) for route in ranked(snapshot, routes)]
    for has_room in (permits.take_slot, permits.join_line) if permits else (_has_room_in_queue,):
        for route, service in services:
            if has_room(service):
                if not (limit := take_tokens(caller.agent, capability, service)):
                    return route
                exceeded.append(limit)
        if exceeded:
            soonest = min(exceeded, key=lambda limit: limit.seconds)
            raise try_later(429, "rate_limited", f"The rate limit of {soonest.whose} is reached.", soonest.seconds)
    raise try_later(503, "service_busy", f"{routes[0].service} has as many calls waiting as it may.", BUSY_SECONDS)


def admit_run(caller: Caller, workflow: CapabilityEntry, nested: bool) -> None:
    """Runs that wait for a person take no room. A nested one has its parent's, or parents could wait for ever."""
    busy = "SELECT count(*) FROM calls_call WHERE status = 'queued' AND service = %s AND waits_for IN ('', 'steps')"
    if not nested and statements.first_value(busy, [WORKFLOW]) >= settings.REACH_SERVICE_QUEUED:
        raise overloaded("running as many workflows")
    if limit := take_tokens(caller.agent, workflow):
        raise try_later(429, "rate_limited", f"The rate limit of {limit.whose} is reached.", limit.seconds)


def _has_room_in_queue(service: ServiceEntry) -> bool:
    queued = statements.first_value(
        "SELECT count(*) FROM calls_call WHERE status = 'queued' AND service = %s", [service.name]
    )
    return queued < service.limits["queued"]
