"""The worker's way in: a Celery task claims queued calls, and hands them to the same executor that the gate uses."""

import asyncio
import logging

from celery import shared_task
from django.conf import settings
from django.db import Error as DatabaseError
from django.utils import timezone

from reach_base import event_loop
from reach_base.event_loop import in_thread, inline_or_thread
from registry.snapshot import RouteEntry, Snapshot, acurrent_snapshot
from routing.calls import broker, gate, runs, timeline
from routing.calls.execution.executor import execute
from routing.calls.execution.state import ExecutionState
from routing.calls.models import Call, load_call
from routing.calls.recovery.late_outcomes import waiting_for_room
from routing.calls.states import Status
from routing.calls.targets import Stopped, permitted_targets
from routing.calls.transitions import Superseded, Transition
from routing.resilience import slots
from routing.resilience.routes import Paused, ranked
from routing.resilience.slots import Permits

logger = logging.getLogger(__name__)

# Celery limits the messages in hand, and one may name several calls.
_running = asyncio.Semaphore(settings.REACH_WORKER_THREADS)


@shared_task(name=broker.EXECUTE_CALL)
def execute_calls(*task_ids: str) -> None:
    """Run the calls that one message names, side by side."""

    async def side_by_side() -> None:
        # The task outlasts every call, even if one fails, since a worker that is stopping waits only for its tasks.
        for fault in filter(None, await asyncio.gather(*map(_claim_and_execute, task_ids), return_exceptions=True)):
            logger.error("A queued call failed unexpectedly; the sweeper will settle it", exc_info=fault)

    event_loop.run(side_by_side())


async def _claim_and_execute(task_id: str) -> None:
    state = ExecutionState(gate.call_for_fallback, from_queue=True)
    try:
        async with _running:
            if start := await claim(task_id, state):
                await start.acommit()
                await execute(start.call, state)
                if start.call.finished:
                    await broker.aannounce_finished(task_id)
    except Superseded:
        pass
    except DatabaseError:
        logger.exception("Call %s could not be claimed; the sweeper will enqueue it again", task_id)
    finally:
        await state.permits.release()


async def claim(task_id: str, state: ExecutionState) -> Transition | None:
    """Give the transition that starts a queued call, once it has a slot.

    None if the call is a workflow's run, someone else's, not due, paused or parked, or if the disk is full.
    """
    call, now = await load_call(task_id), timezone.now()
    if call is None or waiting_for_room():
        return None
    if call.is_run:
        await in_thread(runs.advance, task_id)
        return None
    snapshot, state.rate_limit_charged_to = await acurrent_snapshot(), "" if call.attempts else call.service
    if call.status != Status.QUEUED or call.expires_at <= now or (call.not_before and call.not_before > now):
        await _pass_turn_on(snapshot, call)
        return None
    try:
        routes = await inline_or_thread(_permitted_routes, snapshot, call)
        if (route := await _take_slot_or_park(snapshot, routes, task_id, state.permits)) is None:
            return None
        call.route, call.service = route.position, route.service
    except Paused:
        await _pass_turn_on(snapshot, call)
        return None
    except Stopped:
        await _pass_turn_on(snapshot, call)  # It needs no slot to end, and the execution will find the same.
    timeline.add_wait(call, "queue")
    return Transition.move(call, Status.RUNNING, started_at=call.started_at if call.polling else now)


def _permitted_routes(snapshot: Snapshot, call: Call) -> list[RouteEntry]:
    return ranked(snapshot, [target.route for target in permitted_targets(snapshot, call).values()])


async def _pass_turn_on(snapshot: Snapshot, call: Call) -> None:
    """Wake the next parked call, since this one may have been woken for a free slot that it does not need."""
    if service := snapshot.services.get(call.service):
        await slots.wake_parked(service)


async def _take_slot_or_park(
    snapshot: Snapshot, routes: list[RouteEntry], task_id: str, permits: Permits
) -> RouteEntry | None:
    async def take_free_slot() -> RouteEntry | None:
        for route in routes:
            if await permits.take_slot(snapshot.services[route.service]):
                return route
        return None

    if route := await take_free_slot():
        return route
    await inline_or_thread(slots.park, snapshot.services[routes[0].service], task_id)
    # A slot that came free just before the call was parked would otherwise wake nobody.
    return await take_free_slot()
