"""What can be done to a call from outside: cancelling it, resolving it, and opening its payload."""

from contextlib import suppress
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.utils import timezone

from audit.alerts import close_alerts
from audit.history import entries
from audit.models import Alert, Entry
from reach_base.encryption import DecryptionFailed
from reach_base.problems import InvalidInput, Problem
from registry.models import Person
from registry.roles import is_admin, sees_everything
from routing.calls import duplicates, history, runs, transitions
from routing.calls.broker import announce_finished
from routing.calls.errors import CANCELLED, Failure, Refusal, forbidden
from routing.calls.history import hide_params
from routing.calls.models import Call
from routing.calls.sensitive import hide_in_outcome
from routing.calls.states import Status
from routing.calls.transitions import Superseded, Transition
from routing.calls.visibility import answerable_calls, unresolved
from routing.policy.caller import Decision

_NAMED = ("agent", "user", "capability", "capability_version", "service", "task_id", "trace_id")


def cancel(task_id: str, actor: str = "") -> Call:
    """Cancel a call, or raise a `Refusal` if it is too late.

    Cancelling twice is harmless. A workflow's run may be left undoing its steps.
    """
    while True:
        call = Call.objects.get(pk=task_id)
        if call.status == Status.CANCELLED:
            return call
        if not call.can_be_cancelled:
            message = f"The call has ended as {call.status}." if call.finished else "The write has been sent."
            hint = f"Get its outcome from /v1/tasks/{task_id}."
            raise Refusal(409, Failure("too_late_to_cancel", message, hint, "gate", side_effect=call.side_effect))
        if call.encrypted_progress is not None:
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


def open_payload(person: Person, task_id: str, reason: str = "") -> dict[str, Any]:
    """Decrypt a call's parameters, purpose, uncut result and error for a person, and record that they looked."""
    if not sees_everything(person):
        raise PermissionDenied
    call = Call.objects.filter(pk=task_id).first() if task_id.isalnum() else None
    if call is None:
        raise InvalidInput(Problem("task_id", "no such call is kept; it may have been pruned or erased"))
    try:
        payload = {
            "params": call.request["params"],
            "purpose": call.request["context"].get("purpose"),
            "result": call.full_result,
            "error": call.outcome.get("error"),
        }
    except DecryptionFailed:
        raise InvalidInput(Problem("task_id", "the call's record has been altered, and cannot be opened")) from None
    outcome = {part: payload[part] for part in ("result", "error")}
    hidden = hide_params(call.request)[1] | hide_in_outcome(outcome, call.request.get("output_schema"))[1]
    about = {name: getattr(call, name) for name in _NAMED}
    with transaction.atomic():
        entries.record(Entry.Kind.PAYLOAD, actor=person.username, summary={"note": reason}, hidden=hidden, **about)
    return payload
