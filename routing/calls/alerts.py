"""Alerts about how a call ended. Those that ask for it to be resolved stand until it is."""

from django.db.models import Exists, OuterRef, QuerySet

from audit.alerts import Condition, new_alert, raise_alerts, standing_alerts
from audit.models import Alert
from routing.calls.models import Call
from routing.calls.states import Status

_KINDS = ("unknown_outcome", "effects_left", "compensation_failed")


def alert_about_outcome(call: Call, code: str) -> None:
    """Raise the alert that a call's outcome needs, in the transaction that ends it. `code` is its error's."""
    if call.resolvable:
        # A run that could not undo a step has said so already.
        if call.status == Status.UNKNOWN or not standing_alerts(_KINDS).filter(task_id=call.task_id).exists():
            raise_alerts([_request_to_resolve(call)])
    elif call.deferrals and call.status in (Status.FAILED, Status.EXPIRED) and code != "paused":
        message = f"{call} was given up after {call.deferrals} later retries."
        raise_alerts([call_alert("retries_exhausted", Alert.Severity.WARNING, message, call)])


def call_alert(kind: str, severity: Alert.Severity, message: str, call: Call) -> Alert:
    return new_alert(kind, severity, message, call.task_id, service=call.service, subject=call.capability)


def _request_to_resolve(call: Call) -> Alert:
    if call.status == Status.UNKNOWN:
        message = f"{call} may or may not have been carried out. Check in {call.service}, then have it resolved."
        return call_alert("unknown_outcome", Alert.Severity.CRITICAL, message, call)
    message = f"{call} failed after it had changed something. Put that right or accept it, then have it resolved."
    return call_alert("effects_left", Alert.Severity.CRITICAL, message, call)


def _unresolved_without_alert() -> list[Alert]:
    alerted = standing_alerts(_KINDS).filter(task_id=OuterRef("pk"))
    return [_request_to_resolve(call) for call in Call.objects.filter(~Exists(alerted), resolvable=True, resolution="")]


def _resolved(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
    """Pick the alerts whose call no longer waits to be resolved."""
    unresolved = Call.objects.filter(pk=OuterRef("task_id"), resolution="")
    nested = alerts.filter(Exists(unresolved.filter(resolvable=False)))
    settled = [pk for pk, task_id in nested.values_list("pk", "task_id") if _resolved_with_its_run(task_id)]
    return alerts.filter(~Exists(unresolved)) | alerts.filter(pk__in=settled)


def _resolved_with_its_run(task_id: str) -> bool:
    """Say whether a run around this one has been resolved, since the outermost answers for those inside."""
    while task_id:
        call = Call.objects.filter(pk=task_id).values_list("resolution", "run_id").first()
        if call is None or call[0]:
            return True
        task_id = call[1]
    return False


UNRESOLVED_CALLS = Condition(_KINDS, _resolved, _unresolved_without_alert)
