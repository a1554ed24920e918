"""Starting a call. It starts only with a slot or a place in line, so that one that cannot start holds no thread."""

from contextlib import suppress

from django.utils import timezone

from registry.compiled import CapabilityEntry, RouteEntry
from registry.models import Capability
from registry.snapshot import Snapshot, current_snapshot
from routing.calls import runs, timeline, transitions
from routing.calls.models import Call
from routing.calls.reading import call_by_id
from routing.calls.states import Status
from routing.calls.targets import Stopped, permitted_targets
from routing.guard import slots
from routing.guard.pauses import Paused
from routing.guard.routes import ranked
from routing.guard.seats import Seat
from routing.policy.caller import Caller
from routing.policy.credentials import mapped_credential


def claim_at_gate(call: Call, snapshot: Snapshot, caller: Caller, capability: CapabilityEntry, seat: Seat) -> None:
    """Prepare an unsaved call so that its insert is also its claim, and if it can leave at once its sending mark."""
    call.status, call.started_at = Status.RUNNING.value, timezone.now()
    call.due_at = transitions.due_time(Status.RUNNING)
    call.paid_for, service = call.service, snapshot.services[call.service]
    if call.is_write and capability.state == Capability.State.ACTIVE and seat.has_slot(service):
        credential = mapped_credential(service, capability, caller)
        if credential is None or (credential.source and credential.source.is_ready()):
            call.credential = credential.name if credential else ""
            call.announced = call.next_attempt


def claim_from_queue(task_id: str, seat: Seat) -> Call | None:
    """None if the call is a workflow's run, someone else's, not due, paused, or parked until its service has a slot."""
    call, now = call_by_id(task_id), timezone.now()
    if call is None:
        return None
    if call.is_run:
        runs.advance(task_id)
        return None
    snapshot, call.paid_for = current_snapshot(), "" if call.attempts else call.service
    if call.status != Status.QUEUED or call.expires_at <= now or (call.not_before and call.not_before > now):
        _pass_turn_on(snapshot, call)
        return None
    try:
        routes = ranked(snapshot, [target.route for target in permitted_targets(snapshot, call).values()])
        if (route := _seat_or_park(snapshot, routes, task_id, seat)) is None:
            return None
        call.route, call.service = route.position, route.service
    except Paused:
        _pass_turn_on(snapshot, call)
        return None
    except Stopped:
        _pass_turn_on(snapshot, call)  # It needs no slot to end, and the execution will find the same.
    timeline.add_wait(call, "queue")
    with suppress(transitions.Superseded):
        transitions.move(call, Status.RUNNING, started_at=call.started_at if call.polling else now)
        return call
    return None


def _pass_turn_on(snapshot: Snapshot, call: Call) -> None:
    """This call may have been woken for a free slot, which it does not need."""
    if service := snapshot.services.get(call.service):
        slots.wake_parked(service)


def _seat_or_park(snapshot: Snapshot, routes: list[RouteEntry], task_id: str, seat: Seat) -> RouteEntry | None:
    def seated() -> RouteEntry | None:
        return next((route for route in routes if seat.take_slot(snapshot.services[route.service])), None)

    if route := seated():
        return route
    slots.park(snapshot.services[routes[0].service], task_id)
    # A slot that came free just before the call was parked would otherwise wake nobody.
    return seated()
