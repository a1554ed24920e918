"""Ends held calls whose key, agent or user no longer stands, so that nobody is asked to approve what cannot run."""

from contextlib import suppress

from django.db import transaction
from django.db.models import QuerySet

from approvals import queue
from approvals.models import ApprovalRequest
from registry.snapshot import Snapshot, current_snapshot
from routing.calls import timeline
from routing.calls.broker import announce_finished
from routing.calls.errors import denial
from routing.calls.models import Call
from routing.calls.states import Status
from routing.calls.targets import KEY_REVOKED
from routing.calls.transitions import Superseded, Transition
from routing.calls.visibility import unfinished
from routing.policy.access import caller_denial
from routing.policy.caller import Caller, Decision
from routing.policy.console_tests import ConsoleTestDenied, tester

# About as often as an open approval page updates.
CHECK_SECONDS = 3


def end_held_calls() -> None:
    _end_among(unfinished(Call.objects.all()))


def end_before_vote(task_id: str) -> None:
    _end_among(Call.objects.filter(pk=task_id))


def _end_among(calls: QuerySet[Call]) -> None:
    held = calls.filter(status=Status.AWAITING_APPROVAL)
    # Read before the snapshot, which then knows every key that these calls were made with.
    if not (callers := list(held.values("key_id", "agent_id", "user").distinct())):
        return
    snapshot = current_snapshot()
    for caller in callers:
        if decision := _denial(snapshot, **caller):
            for call in held.filter(**caller):
                with suppress(Superseded):
                    _end(call, decision)


def _end(call: Call, decision: Decision) -> None:
    """Deny a held call as its release would, but in one transaction, so that no worker ever sees it queued."""
    with transaction.atomic():
        queue.close(call.pk, ApprovalRequest.State.CANCELLED)
        timeline.add_wait(call, "approval")
        Transition.move(call, Status.QUEUED).commit()
        Transition.fail(call, Status.DENIED, denial(decision)).commit()
    announce_finished(call.pk)


def _denial(snapshot: Snapshot, key_id: int, agent_id: int, user: str) -> Decision | None:
    if agent_id < 0:
        try:
            return caller_denial(tester(agent_id, {}))
        except ConsoleTestDenied as denied:
            return denied.decision
    if (key := snapshot.keys_by_id.get(key_id)) is None or key.expired:
        return KEY_REVOKED
    return caller_denial(Caller(key.agent, key, user=snapshot.user(user)))
