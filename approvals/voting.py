"""Voting on a request. A vote, the count and the call's release share one transaction, under the request's row lock."""

from collections.abc import Callable

from django.db import transaction
from django.utils import timezone

from approvals import queue
from approvals.models import ApprovalRequest, Vote
from approvals.panel import Panel, panel_of
from audit.history import entries
from audit.models import Entry
from reach_base.encryption import DecryptionFailed
from reach_base.redaction.sensitive_fields import hide_fields
from reach_base.redaction.summaries import Summariser
from reach_base.trimming import json_size
from reach_base.wiring import not_wired
from registry.models import Person

MAX_REASON_LENGTH = 500

# Approvals know a call only by its id, so `reach_site.wiring` supplies these two.
# Ends the call if it can no longer run, so that its request is closed before the vote is looked at.
before_vote: Callable[[str], None] = not_wired
# Given whether the call was approved, and the votes that decided it. Runs in the deciding transaction.
carry_out_decision: Callable[[str, bool, list[Vote]], None] = not_wired


class VoteRefused(Exception):
    """`code` is `not_an_approver`, `own_call` or `already_decided`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def vote(person: Person, task_id: str, approve: bool, reason: str = "") -> Panel:
    """Cast a vote, and release or reject the call if that decides it. Returns the panel that it was counted against.

    One rejection decides. Repeating a vote changes nothing, and an approval can still become a rejection.
    """
    before_vote(task_id)
    with transaction.atomic():
        request = queue.locked(task_id).get()
        repeated = request.votes.filter(person=person, approve=approve).exists()
        panel = panel_of(request)
        if repeated and not request.is_open:
            return panel
        _check(person, request, panel, approve)
        if not repeated:
            reason = _without_sensitive_values(reason, request)
            cast = {"approve": approve, "reason": reason, "at": timezone.now()}
            request.votes.update_or_create(person=person, defaults=cast)
            _record(person, request, approve, reason)
        alike = request.votes.filter(approve=approve).select_related("person")
        # The approval of someone who has since lost the right does not count.
        votes = [each for each in alike if not approve or each.person in panel.approvers]
        if not approve or len(votes) >= panel.quorum:
            queue.close(task_id, ApprovalRequest.State.APPROVED if approve else ApprovalRequest.State.REJECTED)
            carry_out_decision(task_id, approve, votes)
    return panel


def _check(person: Person, request: ApprovalRequest, panel: Panel, approve: bool) -> None:
    if person not in panel.members:
        raise VoteRefused("not_an_approver", f"You are not an approver of {request.capability}.")
    if not request.is_open:
        state = ApprovalRequest.State.EXPIRED if request.state == ApprovalRequest.State.PENDING else request.state
        raise VoteRefused("already_decided", f"It is too late: the request is {state}.")
    if approve and person not in panel.approvers:
        raise VoteRefused("own_call", "This call was made for you, so someone else has to approve it.")


def _without_sensitive_values(reason: str, request: ApprovalRequest) -> str:
    """Redact the call's sensitive values from a reason. The approver sees them, but the reason's readers may not."""
    try:
        _, hidden = hide_fields(request.details.get("params"), request.details.get("input_schema"))
    except DecryptionFailed:  # Then the approver was shown none.
        return reason
    return Summariser((), hidden)(reason, json_size(reason))[0] if reason and hidden else reason


def _record(person: Person, request: ApprovalRequest, approve: bool, reason: str) -> None:
    entries.record(
        Entry.Kind.VOTE,
        actor=person.username,
        status="approved" if approve else "rejected",
        agent=request.agent,
        user=request.user,
        capability=request.capability,
        service=request.services[0],
        task_id=request.task_id,
        trace_id=request.trace_id,
        approvers=[person.username] if approve else [],
        detail={"reasons": request.reasons},
        summary={"note": reason},
    )
