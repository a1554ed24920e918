"""The life of a request apart from its votes: opening it, telling approvers, alerting admins, and closing it."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from approvals.models import ApprovalRequest
from approvals.panel import UNREVIEWED, Panel, panel_of, visible_requests
from audit.alerts import Condition, new_alert, not_among, outbox, raise_alerts
from audit.history import lookup
from audit.models import Alert, Entry
from reach_base.messages import Message
from registry.access.approvers import folded, user_ids_of
from registry.channels import notify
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


_TITLES = {"approval.requested": "Approval needed", "approval.reminder": "Approval about to expire"}


def page_url(request: ApprovalRequest) -> str:
    return f"{request.site_url}/admin/approvals/{request.task_id}/"


def announce(event: str, request: ApprovalRequest, people: Iterable[Person]) -> None:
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
    message = Message(title=title, facts=facts, link=page_url(request), link_label="Review", data=data)
    emails = [person.email for person in people if person.email]
    notify(event, message, service_names=request.services, emails=emails, about=request.task_id)


def quorum_alert(request: ApprovalRequest, panel: Panel) -> Alert:
    tool, service = request.capability, request.services[0]
    message = (
        f"Calls of {tool} wait for {panel.quorum} approval(s), and only {len(panel.approvers)} "
        "people may give one. Add approvers, or they will expire."
    )
    about = {"key": f"{service}/{tool}", "service": service, "subject": tool}
    return new_alert("quorum_unreachable", Alert.Severity.WARNING, message, **about)


def _short_of_approvers(requests: QuerySet[ApprovalRequest] | None = None) -> list[Alert]:
    """A panel takes several queries, so it is worked out once for requests that differ only in their end user."""
    requests = ApprovalRequest.objects.all() if requests is None else requests
    waiting = requests.filter(state=ApprovalRequest.State.PENDING, expires_at__gt=timezone.now())
    alike: defaultdict[tuple[object, ...], list[ApprovalRequest]] = defaultdict(list)
    for request in waiting.defer("sealed_details"):
        alike[request.capability, request.quorum, UNREVIEWED in request.reasons, *request.services].append(request)
    found = []
    for group in alike.values():
        panel = panel_of(group[0])
        user_ids = user_ids_of(panel.members)
        for user in {folded(request.user) for request in group}:
            theirs = Panel(panel.members, [each for each in panel.members if user not in user_ids[each]], panel.quorum)
            if not theirs.can_reach_quorum:
                found.append(quorum_alert(group[0], theirs))
                break
    return found


def _enough_approvers(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
    concerned = ApprovalRequest.objects.filter(capability__in=alerts.values("subject"))
    return not_among(alerts, _short_of_approvers(concerned))


UNREACHABLE_QUORUM = Condition(("quorum_unreachable",), _enough_approvers, _short_of_approvers)


MAX_EARLIER_CALLS = 20


def earlier_calls(request: ApprovalRequest) -> list[Entry]:
    """The latest outcomes and refusals of the same trace, oldest first.

    Only the same agent's: anyone can name any trace, and could otherwise plant a story in this one.
    """
    kinds = (Entry.Kind.CALL, Entry.Kind.REFUSAL)
    entries = Entry.objects.filter(trace_id=request.trace_id, agent=request.agent, kind__in=kinds)
    return lookup.checked(entries.exclude(task_id=request.task_id).order_by("-id")[:MAX_EARLIER_CALLS])[::-1]
