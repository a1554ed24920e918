"""What the history says about calls and refusals."""

import logging
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db import Error as DatabaseError

from audit.history import entries
from audit.history.floods import Group, floods
from audit.history.search.filters import Filters
from audit.history.search.scope import Scope
from audit.models import Entry
from reach_base.event_loop import BYTES_A_STEP, will_block, will_take
from reach_base.redaction.secrets import MASK
from reach_base.redaction.sensitive_fields import hide_fields
from reach_base.store import group_commit
from reach_base.times import timestamp
from routing.calls.envelope import Envelope, envelope_without_call
from routing.calls.errors import STORE_UNAVAILABLE, Refusal
from routing.calls.models import Call, StoredRequest
from routing.calls.request import CallRequest
from routing.calls.sensitive import Hidden, hide_in_outcome, hide_unchecked, pairs
from routing.calls.states import UNFINISHED, Status
from routing.calls.visibility import calls_in, unfinished
from routing.policy.caller import Caller, Decision, TokenScope

logger = logging.getLogger(__name__)

# Anyone can cause the first, and the second is what an agent in a loop gets.
_FLOOD_STATUSES = (401, 429)

# The filters that a call's own columns answer. Its encrypted request is opened for the rest.
_COLUMNS = ("agent", "user", "capability", "service", "task_id", "request_id", "trace_id")


def call_entry(kind: Entry.Kind, call: Call, status: str, outcome: dict[str, Any], **fields: Any) -> Entry:
    """Make the history entry about a call, with its sensitive values hidden. It is not stored yet."""
    will_take(len(call.encrypted_request) // BYTES_A_STEP)
    request = call.readable_request
    approval = request.get("approval", {})
    error = outcome.get("error") or {}
    params, hidden = hide_params(request)
    recorded, in_result = hide_in_outcome(_recordable(outcome, request), request.get("output_schema"))
    return entries.prepare(
        kind,
        hidden=hidden | in_result,
        accepted_at=call.created_at,
        agent=call.agent,
        capability=call.capability,
        capability_version=call.capability_version,
        service=call.service,
        credential=call.credential,
        status=status,
        code=error.get("code", ""),
        task_id=call.task_id,
        request_id=call.request_id,
        trace_id=call.trace_id,
        duration_ms=call.duration_ms,
        attempts=call.attempts,
        approvers=approval.get("approvers", []),
        detail=_decision(error.get("reasons", request.get("reasons")), approval.get("reasons"), request.get("risk")),
        summary={
            **_purpose(request.get("context", {})),
            "params": params,
            **recorded,
        },
        **context_fields(request.get("context", {})),
        **fields,
    )


def hide_params(request: StoredRequest) -> tuple[Any, Hidden]:
    """Hide the sensitive parameters of a call's stored request."""
    params, hidden = hide_fields(request.get("params"), request.get("input_schema"))
    return _hide_as_primary(params, hidden | pairs(request.get("hidden", ())), request.get("primary", {}))


def record_dry_run(caller: Caller, request: CallRequest, decision: Decision) -> None:
    detail = _decision(decision.reasons, list(decision.holds), decision.risk)
    _record_request(Entry.Kind.DRY_RUN, caller, request, {}, service=decision.routes[0].service, detail=detail)


def record_token(caller: Caller, scope: TokenScope, expires_at: datetime) -> None:
    capabilities = None if scope.capabilities is None else sorted(scope.capabilities)
    detail = {"capabilities": capabilities, "expires_at": timestamp(expires_at)}
    _record_request(Entry.Kind.TOKEN, caller, None, _purpose(vars(scope)), detail=detail)


def refused(
    refusal: Refusal, caller: Caller | None = None, request: CallRequest | None = None, actor: str = ""
) -> Envelope:
    """Record the refusal, once however many layers it passes through, and return its envelope."""
    if refusal.envelope is None:
        will_block()
        status = Status.DENIED.value if refusal.status in (401, 403) else Status.FAILED.value
        error = refusal.failure.as_json()
        refusal.envelope = envelope_without_call(request, status, error)
        if refusal.status in _FLOOD_STATUSES and not floods.admits(_group(status, error["code"], caller, request)):
            return refusal.envelope
        detail = _decision(error.get("reasons"), None, error.get("risk_score"))
        try:
            fields = {"actor": actor, "status": status, "code": error["code"], "detail": detail}
            _record_request(Entry.Kind.REFUSAL, caller, request, {"error": error}, **fields)
        except DatabaseError:
            logger.exception("A refusal (%s) could not be recorded", error["code"])
    return refusal.envelope


def recorded(error: Refusal | DatabaseError, caller: Caller | None, actor: str = "") -> Refusal:
    """Record an entrance's error, and give the refusal to answer it with."""
    if isinstance(error, DatabaseError):
        logger.error("The database cannot be used: %s", error)
    refusal = error if isinstance(error, Refusal) else Refusal(503, STORE_UNAVAILABLE)
    refused(refusal, caller, actor=actor)
    return refusal


def _record_request(
    kind: Entry.Kind,
    caller: Caller | None,
    request: CallRequest | None,
    summary: dict[str, Any],
    **fields: Any,
) -> None:
    if caller and caller.user:
        fields["user"] = caller.user.id
    if request:
        params, fields["hidden"] = _hide_as_primary(*hide_unchecked(request), request.primary)
        fields["hidden"] |= pairs(request.step.hidden if request.step else ())
        summary = {**_purpose(request.context), "params": params, **summary}
        fields |= {"capability": request.capability, "request_id": request.request_id}
        fields = {"trace_id": request.trace_id, **context_fields(request.context), **fields}
    entry = entries.prepare(kind, agent=caller.agent.name if caller else "", summary=summary, **fields)
    group_commit.commit(entries.inserting(entry))


def _hide_as_primary(params: Any, hidden: Hidden, primary: dict[str, Any]) -> tuple[Any, Hidden]:
    """Also hide what the primary call marks, since a fallback is given that call's parameters."""
    hidden = hidden | pairs(primary.get("hidden", ()))
    if not (schema := primary.get("input_schema")):
        return params, hidden
    params, more = hide_fields(params, schema)
    return params, hidden | more


def _recordable(outcome: dict[str, Any], request: StoredRequest) -> dict[str, Any]:
    """Leave out of an outcome what the history's readers may not see."""
    parts = {name: part for name, part in outcome.items() if name not in ("meta", "selected", "links")}
    if task_id := outcome.get("meta", {}).get("fallback_task_id"):
        # The result came from another service, which this one's owners may not be allowed to read.
        return {"answered_by_task": task_id}
    # No mask has been applied to a console test's reply, nor the primary's masks to a fallback's.
    if "trial" in request or request.get("primary", {}).get("hides_reply"):
        parts.pop("result", None)
        if (error := parts.get("error")) and error["stage"] in ("service", "credential"):
            upstream = {"upstream": error["upstream"] | {"body": MASK}} if "upstream" in error else {}
            parts["error"] = error | {"message": MASK} | upstream
    return parts


def _group(status: str, code: str, caller: Caller | None, request: CallRequest | None) -> Group:
    return Group(status, code, caller.agent.name if caller else "", request.capability if request else "")


def _decision(reasons: list[str] | None, holds: list[str] | None, risk: int | None) -> dict[str, Any]:
    parts = {"reasons": reasons, "held_because": holds, "risk_score": risk}
    return {name: part for name, part in parts.items() if part}


def _purpose(context: dict[str, Any]) -> dict[str, str]:
    return {"purpose": context["purpose"]} if context.get("purpose") else {}


def context_fields(context: dict[str, Any]) -> dict[str, str]:
    return {
        "user": context.get("user_id", ""),
        "conversation_id": context.get("conversation_id", ""),
        "inference_id": context.get("inference_id", ""),
    }


class UnfinishedCalls:
    """Lets the history's list of requests include the calls that have no entry yet."""

    def listed(self, filters: Filters, scope: Scope) -> dict[str, datetime]:
        exact = filters.exact
        if Entry.Kind.CALL not in exact["kind"] or UNFINISHED.isdisjoint(exact.get("status", UNFINISHED)):
            return {}
        calls = unfinished(calls_in(scope)).filter(**{f"{name}__in": exact[name] for name in _COLUMNS if name in exact})
        return dict(calls.values_list("pk", "created_at"))

    def entries(self, task_ids: Sequence[str]) -> dict[str, Entry]:
        return {call.pk: entry_so_far(call) for call in Call.objects.filter(pk__in=task_ids) if not call.finished}


def entry_so_far(call: Call) -> Entry:
    """Describe an unfinished call as an entry.

    That is not stored, so it has no id, time or signature. Its check is that the call's request decrypts.
    """
    entry = call_entry(Entry.Kind.CALL, call, call.shown_status, {})
    vars(entry).update(at=None, uid="", mac="", verified=bool(call.readable_request))
    return entry
