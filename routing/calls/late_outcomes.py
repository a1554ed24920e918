"""An answer that comes after its call was settled does not change the call. It is recorded, and a person told."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from django.db import transaction

from audit import entries, rows
from audit.alerts import raise_alerts
from audit.models import Alert, Entry
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError
from routing.calls import history, kept_answers
from routing.calls.alerts import call_alert
from routing.calls.broker import announce_finished
from routing.calls.failures import service_failure
from routing.calls.models import Call
from routing.calls.states import Status
from routing.calls.targets import Target
from routing.calls.transitions import Superseded
from routing.shaping.errors import InvalidResult
from routing.shaping.results import shape


def keep_outcome(call: Call, target: Target, outcome: Reply | AdapterError, commit: Callable[[], None]) -> None:
    """For an outcome that the database would not take. It is late only if the call is settled before it does."""

    def store() -> None:
        try:
            commit()
        except Superseded:
            _record(call, target, outcome)
        announce_finished(call.task_id)

    kept_answers.keep(call.task_id, store)


def record_late_outcome(call: Call, target: Target, outcome: Reply | AdapterError) -> None:
    try:
        _record(call, target, outcome)
    except kept_answers.OUTAGES:
        kept_answers.keep(call.task_id, partial(_record, call, target, outcome))


def _record(call: Call, target: Target, outcome: Reply | AdapterError) -> None:
    parts: dict[str, Any]
    if isinstance(outcome, Reply):
        status, parts = Status.SUCCESS, {}
        with suppress(InvalidResult):
            parts = {"result": shape(outcome, target.service, target.capability).value}
    else:
        status = Status.UNKNOWN if call.is_write and outcome.may_have_acted else Status.FAILED
        parts = {"error": service_failure(outcome, target.service, target.capability, 0).as_json()}
    try:
        # A commit may go through although its connection breaks, and its repeat then finds the call changed.
        if Call.objects.filter(pk=call.pk, revision=call.revision + 1, status=Status.SUCCESS).exists():
            return
        with transaction.atomic():
            entries.insert(history.call_entry(Entry.Kind.LATE_OUTCOME, call, status.value, parts))
            # A read that was cancelled or run again has changed nothing, and needs nobody's attention.
            if call.sends_write:
                message = f"{call} got a late answer from {target.service.name}: {status.value}."
                raise_alerts([call_alert("late_outcome", Alert.Severity.CRITICAL, message, call)])
    finally:
        rows.release_connection()
