"""What can be done to a call from outside: cancelling it, and resolving one that needs a person."""

from contextlib import suppress

from django.db import transaction
from django.utils import timezone

from audit import entries
from audit.alerts import close_alerts
from audit.models import Alert, Entry
from registry.models import Person
from registry.roles import is_admin
from routing.calls import duplicates, history, runs, transitions
from routing.calls.broker import announce_finished
from routing.calls.failures import CANCELLED, Failure, Refusal, forbidden
from routing.calls.models import Call
from routing.calls.states import Status
from routing.calls.transitions import Superseded, Transition
from routing.calls.visibility import answerable_calls, unresolved
from routing.policy.decision import Decision


def cancel(task_id: str, actor: str = "") -> Call:
    """Cancelling twice is harmless. Raises a `Refusal` when it is too late. A run may be left undoing its steps."""
    while True:
        call = Call.objects.get(pk=task_id)
        if call.status == Status.CANCELLED:
            return call
        if not call.can_be_cancelled:
            message = f"The call has ended as {call.status}." if call.finished else "The write has been sent."
            hint = f"Get its outcome from /v1/tasks/{task_id}."
            raise Refusal(409, Failure("too_late_to_cancel", message, hint, "gate", side_effect=call.side_effect))
        if call.sealed_progress is not None:
            if runs.ask_to_stop(call, actor):
                return Call.objects.get(pk=task_id)
            continue
        with suppress(Superseded):
            Transition.fail(call, Status.CANCELLED, CANCELLED, actor).commit()
            announce_finished(task_id)


def resolve(person: Person, task_id: str, applied: bool, note: str = "") -> Call:
    """Record, once, what a person found out about a write that is unknown or left effects. Its status stays."""
    if not person.has_perm("calls.resolve_call"):
        raise forbidden(Decision(["only admins and approvers resolve calls"], code="not_permitted"))
    if not is_admin(person) and not answerable_calls(person).filter(pk=task_id).exists():
        reason = "an approver resolves only calls of tools they may approve, and none made for them"
        raise forbidden(Decision([reason], code="not_permitted"))
    resolution = Call.Resolution.APPLIED if applied else Call.Resolution.NOT_APPLIED
    with transaction.atomic():
        changes = {"resolution": resolution, "resolved_by": person.username, "resolved_at": timezone.now()}
        if not unresolved(Call.objects.filter(pk=task_id)).update(**changes):
            message = "Only a call that is unknown, or failed with effects that stand, can be resolved, and only once."
            raise Refusal(409, Failure("not_resolvable", message, "Look at the call again.", "gate"))
        call = Call.objects.get(pk=task_id)
        duplicates.after_resolution(call)
        entries.insert(
            history.call_entry(Entry.Kind.RESOLUTION, call, resolution.value, {"note": note}, actor=person.username)
        )
        close_alerts(Alert.objects.filter(task_id=task_id), person.username)
        transitions.call_back(call, "call.resolved")
        runs.wake(call.run_id)
    return call
