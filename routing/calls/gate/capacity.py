"""Sheds load at the gate, before anything is recorded."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.conf import settings

from reach_base.event_loop import inline_or_thread
from reach_base.store import statements
from registry.snapshot import CapabilityEntry, RouteEntry, Snapshot
from registry.snapshot.flows import WORKFLOW
from routing.calls.errors import BUSY_SECONDS, Failure, Refusal, overloaded, try_later
from routing.calls.request import CallRequest
from routing.policy.caller import Caller
from routing.resilience import budgets
from routing.resilience.budgets import Exceeded, take_tokens
from routing.resilience.routes import Paused, ranked, unpaused_routes
from routing.resilience.slots import Permits

PAUSED_SECONDS = 60

_QUEUED = "SELECT count(*) FROM calls_call WHERE status = 'queued' AND service = %s"
_process_slots = threading.Semaphore(settings.REACH_MAX_CALLS)


def unpaused(snapshot: Snapshot, caller: Caller, is_write: bool, routes: Sequence[RouteEntry]) -> Sequence[RouteEntry]:
    """Leave out the routes that an emergency stop has closed. Raises a `Refusal` if none is left."""
    try:
        return unpaused_routes(snapshot, caller.agent.name, is_write, routes)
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
    """Hold one of the slots for the calls that this process runs at once. Raises a `Refusal` if none is free."""
    if not _process_slots.acquire(blocking=False):
        raise overloaded("running as many calls")
    try:
        yield
    finally:
        _process_slots.release()


@contextmanager
def search_slot(caller: Caller) -> Iterator[None]:
    """Admit a search. It has the agent's rate limit, in a bucket of its own, and takes a process slot like a call."""
    if limit := take_tokens(caller.agent, use="search"):
        raise _rate_limited(limit)
    with process_slot():
        yield


async def admit_now(
    snapshot: Snapshot, caller: Caller, capability: CapabilityEntry, routes: Sequence[RouteEntry], permits: Permits
) -> RouteEntry:
    """Choose the best route that has tokens and a free slot, or else a place in its line. Raises a `Refusal`."""
    exceeded: list[Exceeded] = []
    best_first = await inline_or_thread(ranked, snapshot, routes)
    for take_permit in (permits.take_slot, permits.join_queue):
        for route in best_first:
            if await take_permit(service := snapshot.services[route.service]):
                if not (limit := await inline_or_thread(take_tokens, caller.agent, capability, service)):
                    return route
                exceeded.append(limit)
        if exceeded:
            break
    raise _rate_limited(*exceeded) if exceeded else _busy(routes)


def admit_to_queue(
    snapshot: Snapshot, caller: Caller, capability: CapabilityEntry, routes: Sequence[RouteEntry]
) -> RouteEntry:
    """Choose the best route that has tokens and whose queue is not full. Raises a `Refusal`."""
    exceeded: list[Exceeded] = []
    for route in ranked(snapshot, routes):
        service = snapshot.services[route.service]
        if statements.first_value(_QUEUED, [service.name]) < service.limits["queued"]:
            if not (limit := take_tokens(caller.agent, capability, service)):
                return route
            exceeded.append(limit)
    raise _rate_limited(*exceeded) if exceeded else _busy(routes)


def admit_run(caller: Caller, workflow: CapabilityEntry, nested: bool) -> None:
    """Refuse a workflow's run if too many are busy. One that waits for a person does not count.

    A nested run is always let in, or parents could wait for ever.
    """
    busy = f"{_QUEUED} AND waits_for IN ('', 'steps')"
    if not nested and statements.first_value(busy, [WORKFLOW]) >= settings.REACH_SERVICE_QUEUED:
        raise overloaded("running as many workflows")
    if limit := take_tokens(caller.agent, workflow):
        raise _rate_limited(limit)


def _rate_limited(*exceeded: Exceeded) -> Refusal:
    soonest = min(exceeded, key=lambda limit: limit.seconds)
    return try_later(429, "rate_limited", f"The rate limit of {soonest.whose} is reached.", soonest.seconds)


def _busy(routes: Sequence[RouteEntry]) -> Refusal:
    return try_later(503, "service_busy", f"{routes[0].service} has as many calls waiting as it may.", BUSY_SECONDS)
