"""The routes that list and decide requests for approval, for a person's key."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from approvals import queue, voting
from approvals.cards import Listing
from approvals.models import ApprovalRequest
from approvals.panel import may_decide
from reach_base.encryption import DecryptionFailed
from reach_base.schemas import object_schema
from reach_base.times import timestamp
from registry.models import Person
from routing.api.rest import openapi
from routing.api.rest.base import PersonView, permission
from routing.api.rest.openapi import component, envelopes
from routing.calls.errors import Failure, Refusal

PAGE_SIZE = 50

_IsApprover = permission(may_decide, "only admins and approvers decide on calls", "not_an_approver")
_REASON = {"type": "string", "maxLength": voting.MAX_REASON_LENGTH, "description": "The agent is told it."}


class ApprovalsView(PersonView):
    permission_classes = [_IsApprover]
    query_schemas = {"offset": openapi.OFFSET}

    @extend_schema(operation_id="list_approvals", responses=component("Approvals"))
    def get(self, request: Request) -> Response:
        """List the calls that wait for this person.

        Most urgent first, 50 at a time. Needs the key of an admin or approver.
        """
        offset, waiting = self.read_query().get("offset", 0), queue.waiting_for(self.person)
        listing = Listing(waiting[offset : offset + PAGE_SIZE])
        page = [_described(each, listing, self.person) for each in listing.requests]
        return Response({"approvals": page, "total": waiting.count()})


class DecisionView(PersonView):
    permission_classes = [_IsApprover]
    body_schema = object_schema({"approve": openapi.FLAG, "reason": _REASON}, "approve")

    @extend_schema(operation_id="decide", responses={200: component("Approval"), **envelopes(404, 409)})
    def post(self, request: Request, task_id: str) -> Response:
        """Approve or reject a call."""
        body = self.read_body()
        if not (task_id.isalnum() and ApprovalRequest.objects.filter(pk=task_id).exists()):
            hint = "Use a task_id from /v1/approvals."
            raise Refusal(404, Failure("no_such_task", "No approval was asked for that task.", hint, "approval"))
        try:
            panel = voting.vote(self.person, task_id, **body)
        except voting.VoteRefused as refusal:
            status = 409 if refusal.code == "already_decided" else 403
            raise Refusal(status, Failure(refusal.code, str(refusal), "Nothing was changed.", "approval")) from None
        listing = Listing(ApprovalRequest.objects.filter(pk=task_id))
        listing.panels = {task_id: panel}
        return Response(_described(listing.requests[0], listing, self.person))


def _described(request: ApprovalRequest, listing: Listing, person: Person) -> dict[str, Any]:
    panel = listing.panels[request.pk]
    try:
        details = request.details
    except DecryptionFailed:  # One damaged request must not hide the others.
        details = {}
    return {
        **{name: getattr(request, name) for name in ("task_id", "trace_id", "state", "agent", "capability")},
        "user_id": request.user or None,
        "purpose": details.get("purpose") or None,
        "description": details.get("description"),
        "params": details.get("params"),
        "files": details.get("files", []),
        "routes": details.get("routes"),
        "reasons": request.reasons,
        "quorum": panel.quorum,
        "quorum_reachable": panel.can_reach_quorum,
        "may_approve": request.is_open and bool(details) and person in panel.approvers,
        "votes": [
            {"person": vote.person.username, "approve": vote.approve, "reason": vote.reason, "at": timestamp(vote.at)}
            for vote in request.votes.all()
        ],
        "earlier_calls": [
            {"at": timestamp(entry.at), "capability": entry.capability, "status": entry.status, **entry.summary}
            for entry in listing.earlier_calls[request.pk]
        ],
        "created_at": timestamp(request.created_at),
        "expires_at": timestamp(request.expires_at),
    }
