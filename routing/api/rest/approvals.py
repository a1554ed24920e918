"""The approval queue, for a person's key."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from drf_spectacular.utils import extend_schema

from approvals import queue, voting
from approvals.models import ApprovalRequest
from approvals.panel import panel_of
from approvals.queue import earlier_calls
from reach_base.encryption import DecryptionFailed
from reach_base.schemas import Schema, object_schema
from reach_base.times import timestamp
from registry.models import Person
from routing.api.rest import openapi
from routing.api.rest.base import JsonReply, ReachView
from routing.calls.errors import Failure, Refusal, forbidden
from routing.policy.caller import Decision

PAGE_SIZE = 50

_QUERY = Schema(object_schema({"offset": {"type": "string", "pattern": r"^\d{1,9}$"}}))
_DECISION = object_schema(
    {
        "approve": {"type": "boolean"},
        "reason": {"type": "string", "maxLength": voting.MAX_REASON_LENGTH, "description": "The agent is told it."},
    },
    "approve",
)


class ApprovalsView(ReachView):
    @extend_schema(
        operation_id="list_approvals",
        summary="List the calls that wait for this person",
        description=f"Most urgent first, {PAGE_SIZE} at a time. Needs the key of an admin or approver.",
        tags=["People"],
        parameters=[openapi.OFFSET],
        responses={200: openapi.component("Approvals"), **openapi.envelopes(400, 401, 403, 503)},
    )
    def get(self, request: HttpRequest) -> HttpResponse:
        person = _approver(self.authenticate_person())
        offset, waiting = int(self.query(_QUERY).get("offset", 0)), queue.waiting_for(person)
        page = [_described(each, person) for each in waiting[offset : offset + PAGE_SIZE]]
        return JsonReply({"approvals": page, "total": waiting.count()})


class DecisionView(ReachView):
    @extend_schema(
        operation_id="decide",
        summary="Approve or reject a call",
        tags=["People"],
        request={"application/json": _DECISION},
        responses={200: openapi.component("Approval"), **openapi.envelopes(400, 401, 403, 404, 409, 413, 503)},
    )
    def post(self, request: HttpRequest, task_id: str) -> HttpResponse:
        person = _approver(self.authenticate_person())
        body = self.json_body(Schema(_DECISION))
        if not (task_id.isalnum() and ApprovalRequest.objects.filter(pk=task_id).exists()):
            hint = "Use a task_id from /v1/approvals."
            raise Refusal(404, Failure("no_such_task", "No approval was asked for that task.", hint, "approval"))
        try:
            return JsonReply(_described(voting.vote(person, task_id, **body), person))
        except voting.VoteRefused as refusal:
            status = 409 if refusal.code == "already_decided" else 403
            raise Refusal(status, Failure(refusal.code, str(refusal), "Nothing was changed.", "approval")) from None


def _approver(person: Person) -> Person:
    if not person.has_perm("approvals.decide_request"):
        raise forbidden(Decision(["only admins and approvers decide on calls"], code="not_an_approver"))
    return person


def _described(request: ApprovalRequest, person: Person) -> dict[str, Any]:
    panel = panel_of(request)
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
        "routes": details.get("routes"),
        "reasons": request.reasons,
        "quorum": panel.quorum,
        "quorum_reachable": panel.can_reach_quorum,
        "may_approve": request.is_open and bool(details) and person in panel.approvers,
        "votes": [
            {"person": vote.person.username, "approve": vote.approve, "reason": vote.reason, "at": timestamp(vote.at)}
            for vote in request.votes.select_related("person")
        ],
        "earlier_calls": [
            {"at": timestamp(entry.at), "capability": entry.capability, "status": entry.status, **entry.summary}
            for entry in (earlier_calls(request) if request.is_open else ())
        ],
        "created_at": timestamp(request.created_at),
        "expires_at": timestamp(request.expires_at),
    }
