"""A call that waits for approval: how it is held, and what a decision does to it."""

from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from approvals import queue
from approvals.models import ApprovalRequest, Vote
from approvals.panel import UNREVIEWED, highest_quorum
from reach_base.encryption import DecryptionFailed
from reach_base.times import timestamp
from registry.snapshot import CapabilityEntry
from routing.calls import broker, runs, timeline
from routing.calls.broker import announce_finished
from routing.calls.errors import DAMAGED, Failure
from routing.calls.models import Call
from routing.calls.recovery.processes import site_url
from routing.calls.states import Status
from routing.calls.transitions import Transition
from routing.policy.caller import Decision


def hold(call: Call, capability: CapabilityEntry, decision: Decision) -> ApprovalRequest:
    """Prepare an unsaved call to wait, and give the request to open in the same transaction."""
    seconds = capability.approval_expires_sec or settings.REACH_APPROVAL_SECONDS
    call.status, call.held = Status.AWAITING_APPROVAL.value, True
    call.expires_at = call.created_at + timedelta(seconds=seconds)
    call.due_at = queue.reminder_time(call.created_at, call.expires_at)
    expires_at = timestamp(call.expires_at)
    services = [route.service for route in decision.routes]
    quorum = highest_quorum(services) if UNREVIEWED in decision.holds else capability.quorum
    call.request["approval"] = {"reasons": list(decision.holds), "quorum": quorum, "expires_at": expires_at}
    call.encrypted_request = call.encrypt("request", call.request)
    request = ApprovalRequest(
        **{name: getattr(call, name) for name in ("task_id", "trace_id", "agent", "user", "capability")},
        services=services,
        reasons=list(decision.holds),
        quorum=quorum,
        site_url=site_url(),
        created_at=call.created_at,
        remind_at=call.due_at,
        expires_at=call.expires_at,
    )
    steps = capability.flow.definition if capability.flow else {}
    request.encrypt_details(
        {
            "params": call.request["params"],
            "files": list(call.request.get("files", {}).values()),
            "purpose": call.request["context"].get("purpose", ""),
            "description": capability.description,
            "input_schema": capability.input_schema,
            "routes": [{"service": route.service, **route.endpoint, **steps} for route in decision.routes],
        }
    )
    return request


def carry_out_decision(task_id: str, approved: bool, votes: list[Vote]) -> None:
    """Release or reject a held call, in the transaction of the vote that decided it."""
    call = Call.objects.get(pk=task_id)
    notes = [vote.reason for vote in votes if vote.reason]
    try:
        if approved:
            _release(call, [vote.person.username for vote in votes], notes)
        else:
            message = f"A person rejected this call: {notes[0]}" if notes else "A person rejected this call."
            failure = Failure("rejected", message, "Do not ask again unchanged. Tell the user.", "approval")
            Transition.fail(call, Status.REJECTED, failure, votes[0].person.username).commit()
    except DecryptionFailed:
        Transition.fail(call, Status.FAILED, DAMAGED).commit()
    if not call.finished:
        # Before the step is enqueued, so that whoever polls the run is no longer told that it waits.
        runs.wake(call.run_id)
    transaction.on_commit(lambda: announce_finished(task_id) if call.finished else broker.enqueue(task_id))


def _release(call: Call, approvers: list[str], notes: list[str]) -> None:
    # Encrypted together with the parameters, the approval can be neither forged nor moved to others.
    call.request["approval"] |= {"approvers": approvers, "notes": notes}
    timeline.add_wait(call, "approval")
    Transition.move(
        call,
        Status.QUEUED,
        encrypted_request=call.encrypt("request", call.request),
        expires_at=timezone.now() + timedelta(seconds=settings.REACH_QUEUE_SECONDS),
    ).commit()
