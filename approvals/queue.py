"""The life of a request apart from its votes: opening it, telling approvers, alerting admins, and closing it."""

from collections.abc import Iterable
from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from approvals.models import ApprovalRequest
from approvals.panel import Panel, panel_of, panels_of, visible_requests
from audit.alerts import Condition, new_alert, not_among, outbox, raise_alerts
from audit.models import Alert
from reach_base.messages import Message
from registry.channels import notify
from registry.models import Person

# The reminder goes out when this much of the time is left.
REMINDER_SHARE = 0.25
_TITLES = {"approval.requested": "Approval needed", "approval.reminder": "Approval about to expire"}


def reminder_time(created_at: datetime, expires_at: datetime) -> datetime:
    return expires_at - (expires_at - created_at) * REMINDER_SHARE


def open_request(request: ApprovalRequest) -> None:
    """Save a request and notify its approvers. Runs in the transaction that records the call."""
    request.save(force_insert=True)
    panel = panel_of(request)
    _notify("approval.requested", request, panel.approvers)
    if not panel.can_reach_quorum:
        raise_alerts([_quorum_alert(request, panel)])


def remind_if_due(task_id: str) -> datetime | None:
    """Remind those who have not voted, once. Returns when the reminder is due, if that is still ahead."""
    with transaction.atomic():
        request = locked(task_id).filter(state=ApprovalRequest.State.PENDING).first()
        if request is None or request.remind_at is None or request.remind_at > timezone.now():
            return request.remind_at if request else None
        request.remind_at = None
        request.save(update_fields=["remind_at"])
        voted = set(request.votes.values_list("person_id", flat=True))
        _notify("approval.reminder", request, [each for each in panel_of(request).approvers if each.pk not in voted])
    return None


def close(task_id: str, state: str) -> None:
    """Close a request unless it is closed already. Do this before changing the call, which is the order of locks."""
    pending = ApprovalRequest.objects.filter(pk=task_id, state=ApprovalRequest.State.PENDING)
    if pending.update(state=state, closed_at=timezone.now(), sealed_details=None):
        outbox.withdraw(task_id)


def locked(task_id: str) -> QuerySet[ApprovalRequest]:
    return ApprovalRequest.objects.select_for_update().filter(pk=task_id)


def awaiting_vote_of(person: Person) -> QuerySet[ApprovalRequest]:
    """The person's queue without the requests that they have approved, which wait only for others."""
    return waiting_for(person).exclude(pk__in=person.votes.values("request"))


def waiting_for(person: Person) -> QuerySet[ApprovalRequest]:
    """The person's queue, most urgent first."""
    return _still_open(visible_requests(person)).order_by("expires_at", "pk")


def _still_open(requests: QuerySet[ApprovalRequest]) -> QuerySet[ApprovalRequest]:
    return requests.filter(state=ApprovalRequest.State.PENDING, expires_at__gt=timezone.now())


def _notify(event: str, request: ApprovalRequest, people: Iterable[Person]) -> None:
    """Tell the channels and these people that a request waits. Its parameters stay out of chat and mail."""
    facts = (
        ("Agent", request.agent),
        ("For", request.user or "no user named"),
        ("Why", "; ".join(request.reasons)),
        ("Expires", f"{request.expires_at:%Y-%m-%d %H:%M} UTC"),
    )
    data = {
        "task_id": request.task_id,
        "agent": request.agent,
        "user_id": request.user or None,
        "capability": request.capability,
        "reasons": request.reasons,
        "quorum": request.quorum,
        "expires_at": request.expires_at.isoformat(),
    }
    title = f"{_TITLES[event]}: {request.capability}"
    link = f"{request.site_url}/admin/approvals/{request.task_id}/"
    message = Message(title=title, facts=facts, link=link, link_label="Review", data=data)
    emails = [person.email for person in people if person.email]
    notify(event, message, service_names=request.services, emails=emails, about=request.task_id)


def _quorum_alert(request: ApprovalRequest, panel: Panel) -> Alert:
    tool, service = request.capability, request.services[0]
    message = (
        f"Calls of {tool} wait for {panel.quorum} approval(s), and only {len(panel.approvers)} "
        "people may give one. Add approvers, or they will expire."
    )
    about = {"key": f"{service}/{tool}", "service": service, "subject": tool}
    return new_alert("quorum_unreachable", Alert.Severity.WARNING, message, **about)


def _short_of_approvers(requests: QuerySet[ApprovalRequest] | None = None) -> list[Alert]:
    """An alert for each tool with a waiting call that too few people may approve."""
    requests = ApprovalRequest.objects.all() if requests is None else requests
    waiting = list(_still_open(requests).defer("sealed_details"))
    panels = panels_of(waiting)
    short = {(each.services[0], each.capability): each for each in waiting if not panels[each.pk].can_reach_quorum}
    return [_quorum_alert(request, panels[request.pk]) for request in short.values()]


def _enough_approvers(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
    """Those of the alerts whose cause has gone."""
    concerned = ApprovalRequest.objects.filter(capability__in=alerts.values("subject"))
    return not_among(alerts, _short_of_approvers(concerned))


UNREACHABLE_QUORUM = Condition(("quorum_unreachable",), _enough_approvers, _short_of_approvers)
