"""Opens a call's encrypted parameters and outcome for a person, and records that."""

from typing import Any

from django.core.exceptions import PermissionDenied
from django.db import transaction

from audit import entries
from audit.models import Entry
from reach_base.encryption import DecryptionFailed
from reach_base.problems import InvalidInput, Problem
from registry.models import Person
from registry.roles import sees_everything
from routing.calls.history import hide_params
from routing.calls.models import Call
from routing.calls.sensitive import hide_in_outcome

_NAMED = ("agent", "user", "capability", "capability_version", "service", "task_id", "trace_id")


def open_payload(person: Person, task_id: str, reason: str = "") -> dict[str, Any]:
    """`params`, `purpose`, `result` as it was before any cut, and `error`. Nothing is shown unless it is recorded."""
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
