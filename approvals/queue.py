"""Opening requests, reminding people of them, and closing those that nobody decided."""

from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from approvals.alerts import quorum_alert
from approvals.models import ApprovalRequest
from approvals.notifications import announce
from approvals.panel import panel_of, visible_requests
from audit.alerts import outbox, raise_alerts
from registry.models import Person

# The reminder goes out when this much of the time is left.
REMINDER_SHARE = 0.25


def reminder_time(created_at: datetime, expires_at: datetime) -> datetime:
    return expires_at - (expires_at - created_at) * REMINDER_SHARE


def open_request(request: ApprovalRequest) -> None:
    """Runs in the transaction that records the call."""
    request.save(force_insert=True)
    panel = panel_of(request)
    announce("approval.requested", request, panel.approvers)
    if not panel.can_reach_quorum:
        raise_alerts([quorum_alert(request, panel)])


def remind_if_due(task_id: str) -> datetime | None:
    """Remind those who have not voted, once. Returns when the reminder is due, if that is still ahead."""
    with transaction.atomic():
        request = locked(task_id).filter(state=ApprovalRequest.State.PENDING).first()
        if request is None or request.remind_at is None or request.remind_at > timezone.now():
            return request.remind_at if request else None
        request.remind_at = None
        request.save(update_fields=["remind_at"])
        voted = set(request.votes.values_list("person_id", flat=True))
        announce("approval.reminder", request, [each for each in panel_of(request).approvers if each.pk not in voted])
    return None


def close(task_id: str, state: str) -> None:
    """Does nothing to a request that is already closed. Call it before touching the call: locks go in that order."""
    pending = ApprovalRequest.objects.filter(pk=task_id, state=ApprovalRequest.State.PENDING)
    if pending.update(state=state, closed_at=timezone.now(), sealed_details=None):
        outbox.withdraw(task_id)


def locked(task_id: str) -> QuerySet[ApprovalRequest]:
    return ApprovalRequest.objects.select_for_update().filter(pk=task_id)


def awaiting_vote_of(person: Person) -> QuerySet[ApprovalRequest]:
    """What is counted as waiting for the person. What they have approved stays in their queue, but waits for others."""
    return waiting_for(person).exclude(pk__in=person.votes.values("request"))


def waiting_for(person: Person) -> QuerySet[ApprovalRequest]:
    """The person's queue, most urgent first."""
    pending = visible_requests(person).filter(state=ApprovalRequest.State.PENDING, expires_at__gt=timezone.now())
    return pending.order_by("expires_at")
