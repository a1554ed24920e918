"""The one shape in which every call, and every refusal, is reported."""

from typing import Any

from routing.calls.models import Call
from routing.calls.request import CallRequest

Envelope = dict[str, Any]

_EMPTY_META = {
    "tool_name": None,
    "service": None,
    "latency_ms": None,
    "retry_count": 0,
    "retrieved_at": None,
    "record_count": 0,
    "truncated": False,
    "degraded": False,
}
_RESOLVED = {
    Call.Resolution.APPLIED.value: {
        "side_effect": "applied",
        "hint": "A person has confirmed that this was carried out. Do not repeat it.",
    },
    Call.Resolution.NOT_APPLIED.value: {
        "side_effect": "none",
        "retryable": True,
        "hint": "A person has confirmed that this was not carried out. You may repeat it with a new request_id.",
    },
}


def call_envelope(call: Call) -> Envelope:
    outcome = call.outcome
    error = outcome.get("error")
    meta = _EMPTY_META | {
        "tool_name": call.capability,
        "service": call.service or None,
        "latency_ms": call.duration_ms,
        "retry_count": max(call.attempts - 1, 0),
        **outcome.get("meta", {}),
    }
    if call.held:
        approval = call.readable_request.get("approval", {})
        meta["approval"] = {name: value for name, value in approval.items() if name != "approvers"}
    if call.resolution:
        error, meta["resolution"] = outcome["error"] | _RESOLVED[call.resolution], call.resolution
    return {
        "request_id": call.request_id or None,
        "task_id": call.task_id,
        "trace_id": call.trace_id,
        "status": call.shown_status,
        "result": outcome.get("result"),
        "error": error,
        "meta": meta,
    }


def envelope_without_call(
    request: CallRequest | None, status: str, error: dict[str, Any] | None = None, **meta: Any
) -> Envelope:
    return {
        "request_id": (request and request.request_id) or None,
        "task_id": None,
        "trace_id": request and request.trace_id,
        "status": status,
        "result": None,
        "error": error,
        "meta": _EMPTY_META | {"tool_name": request and request.capability} | meta,
    }
