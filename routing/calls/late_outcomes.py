"""An answer that comes after its call was settled does not change the call. It is recorded, and a person told."""

from contextlib import suppress
from typing import Any

from django.db import transaction

from audit import rows
from audit.alerts import raise_alert
from audit.models import Alert, Entry
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError
from routing.calls import history
from routing.calls.failures import service_failure
from routing.calls.models import Call
from routing.calls.states import Status
from routing.calls.targets import Target
from routing.guard import replies
from routing.shaping.errors import InvalidResult
from routing.shaping.results import shape


def record_late_outcome(call: Call, target: Target, outcome: Reply | AdapterError) -> None:
    parts: dict[str, Any]
    if isinstance(outcome, Reply) and not call.polling:
        outcome = replies.tested(target.route, outcome)
    if isinstance(outcome, Reply):
        status, parts = Status.SUCCESS, {}
        with suppress(InvalidResult):
            parts = {"result": shape(outcome, target.service, target.capability).value}
    else:
        status = Status.UNKNOWN if call.is_write and outcome.may_have_acted else Status.FAILED
        parts = {"error": service_failure(outcome, target.service, target.capability, 0).as_json()}
    try:
        with transaction.atomic():
            rows.insert(history.call_entry(Entry.Kind.LATE_OUTCOME, call, status.value, parts))
            # A read that was cancelled or run again has changed nothing, and needs nobody's attention.
            if call.sends_write:
                message = f"{call} got a late answer from {target.service.name}: {status.value}."
                raise_alert("late_outcome", Alert.Severity.CRITICAL, message, call.task_id, service=call.service)
    finally:
        rows.release_connection()
