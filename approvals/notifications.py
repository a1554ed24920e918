"""Tells approvers that something waits. Parameters stay out of chat and mail, and the link only opens the page."""

from collections.abc import Iterable

from approvals.models import ApprovalRequest
from reach_base.messages import Message
from registry.channels import notify
from registry.models import Person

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
