"""Claims a queued call for this process. It starts only with a slot, so that one that cannot start takes no room."""

from django.utils import timezone

from registry.snapshot import RouteEntry, Snapshot, current_snapshot
from routing.calls import runs, timeline
from routing.calls.execution.state import ExecutionState
from routing.calls.models import Call, call_by_id
from routing.calls.states import Status
from routing.calls.targets import Stopped, permitted_targets
from routing.calls.transitions import Transition
from routing.resilience import slots
from routing.resilience.routes import Paused, ranked
from routing.resilience.slots import Permits


def claim(task_id: str, state: ExecutionState) -> Transition | None:
    """The transition that starts the call.

    None if it is a workflow's run, someone else's, not due, paused, or parked until its service has a slot.
    """
    call, now = call_by_id(task_id), timezone.now()
    if call is None:
        return None
    if call.is_run:
        runs.advance(task_id)
        return None
    snapshot, state.rate_limit_charged_to = current_snapshot(), "" if call.attempts else call.service
    if call.status != Status.QUEUED or call.expires_at <= now or (call.not_before and call.not_before > now):
        _pass_turn_on(snapshot, call)
        return None
    try:
        routes = ranked(snapshot, [target.route for target in permitted_targets(snapshot, call).values()])
        if (route := _take_slot_or_park(snapshot, routes, task_id, state.permits)) is None:
            return None
        call.route, call.service = route.position, route.service
    except Paused:
        _pass_turn_on(snapshot, call)
        return None
    except Stopped:
        _pass_turn_on(snapshot, call)  # It needs no slot to end, and the execution will find the same.
    timeline.add_wait(call, "queue")
    return Transition.move(call, Status.RUNNING, started_at=call.started_at if call.polling else now)


def _pass_turn_on(snapshot: Snapshot, call: Call) -> None:
    """This call may have been woken for a free slot, which it does not need."""
    if service := snapshot.services.get(call.service):
        slots.wake_parked(service)


def _take_slot_or_park(
    snapshot: Snapshot, routes: list[RouteEntry], task_id: str, permits: Permits
) -> RouteEntry | None:
    def take_free_slot() -> RouteEntry | None:
        return next((route for route in routes if permits.take_slot(snapshot.services[route.service])), None)

    if route := take_free_slot():
        return route
    slots.park(snapshot.services[routes[0].service], task_id)
    # A slot that came free just before the call was parked would otherwise wake nobody.
    return take_free_slot()
