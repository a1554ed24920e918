"""The one shape in which every call, and every refusal, is reported."""

from typing import Any

from routing.calls.models import Call
from routing.calls.request import CallRequest

Envelope = dict[str, Any]


class UnheardEnvelope(dict[str, Any]):
    """The envelope that a write's caller has yet to hear. The entrance that delivers it notes a receipt."""


def awaiting_receipt(envelope: Envelope) -> str:
    """The id of the task to note a receipt for once this envelope is delivered, if any."""
    return envelope["task_id"] if isinstance(envelope, UnheardEnvelope) else ""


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
_ABOUT_THE_CUT = ("omitted", "page_bytes", "next", "shape")
_RESOLVED = {
    Call.Resolution.APPLIED.value: {
        "side_effect": "applied",
        "hint": "A person has confirmed that this was carried out. Do not repeat it.",
    },
    Call.Resolution.NOT_APPLIED.value: {
        "side_effect": "none",
        "retryable": True,
        "hint": "A person has confirmed that this has had no effect. You may repeat it with a new request_id.",
    },
}


def call_envelope(call: Call, view: dict[str, Any] | None = None) -> Envelope:
    """`view` has the parts that a page or a selection changes. Without one, the call's own `select` applies."""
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
    envelope = {
        "request_id": call.request_id or None,
        "task_id": call.task_id,
        "trace_id": call.trace_id,
        "status": call.shown_status,
        "result": outcome.get("result"),
        "error": error,
        "meta": meta,
    }
    if view := view or outcome.get("selected"):
        if "result" in view:
            meta = {name: value for name, value in meta.items() if name not in _ABOUT_THE_CUT} | {"truncated": False}
        envelope |= view | {"meta": meta | view["meta"]}
    return UnheardEnvelope(envelope) if call.unheard and call.finished else envelope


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
