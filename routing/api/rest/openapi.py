"""The parts of the OpenAPI description that several routes share."""

from typing import Any

from django.conf import settings
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse
from drf_spectacular.views import SpectacularSwaggerSplitView

from routing.calls.states import Status
from routing.search.asking import PROPOSED
from routing.search.finding import Reason, Verdict
from routing.search.indexer import Mode

EXAMPLE_CALL = {"capability": "query_order", "params": {"order_id": "A1001"}}
NO_KEY: Any = [{}]
OFFSET = OpenApiParameter("offset", {"type": "integer", "minimum": 0, "maximum": 10**9 - 1}, default=0)

_MEANINGS = {
    200: "Finished. `status` gives the outcome.",
    202: "Accepted and not finished.",
    400: "Malformed request.",
    401: "Missing, unknown or revoked key.",
    403: "Not allowed.",
    404: "No such capability or task.",
    409: "Conflicts with an earlier call, or with the call's state.",
    410: "The result has been pruned or erased.",
    413: "The body is too large.",
    422: "The parameters do not fit the capability.",
    429: "A rate limit is reached. See `Retry-After`.",
    503: "Paused, too busy, or cannot be recorded now. See `Retry-After`.",
}
_TEXT, _COUNT, _FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
_TEXT_OR_NULL = {"type": ["string", "null"]}
_COUNT_OR_NULL = {"type": ["integer", "null"]}
_TEXTS = {"type": "array", "items": _TEXT}


def _object(required: dict[str, Any], optional: dict[str, Any] | None = None) -> dict[str, Any]:
    return {"type": "object", "required": list(required), "properties": required | (optional or {})}


_CALLED = {"capability": _TEXT, "params": {"type": "object"}}
_ERROR = _object(
    {
        **dict.fromkeys(("code", "message", "hint", "stage"), _TEXT),
        "kind": {"enum": ["business", "system"]},
        "retryable": _FLAG,
        "retries_left": _COUNT,
        "side_effect": {"enum": ["none", "applied", "unknown"]},
    },
    {
        "fields": {"type": "array", "items": _object({"field": _TEXT, "message": _TEXT})},
        "reasons": _TEXTS,
        "retry_after_ms": _COUNT,
        "risk_score": _COUNT,
        "task_id": _TEXT,
        "repeatable": _FLAG,
        "earlier": {"type": "object", "description": "For `duplicate_write`, the envelope of the earlier call."},
        "step": _TEXT,
        "not_undone": _TEXTS,
        "upstream": _object({"status": {}, "body": {}, "truncated": _FLAG}, {"content_type": _TEXT}),
    },
)
_META = _object(
    {
        **dict.fromkeys(("tool_name", "service", "retrieved_at"), _TEXT_OR_NULL),
        "latency_ms": {"type": ["integer", "null"]},
        **dict.fromkeys(("retry_count", "record_count"), _COUNT),
        **dict.fromkeys(("truncated", "degraded"), _FLAG),
    },
    {
        "omitted": _TEXTS,
        "masked": _TEXTS,
        "summary": _TEXT,
        "next": _TEXT_OR_NULL,
        "page_bytes": _COUNT,
        "page": _object({"path": {"type": "array"}, **dict.fromkeys(("offset", "total"), _COUNT_OR_NULL)}),
        "budget_left_ms": _COUNT,
        "steps": {
            "type": "array",
            "items": _object(
                dict.fromkeys(("id", "capability", "status"), _TEXT),
                {"code": _TEXT, "reasons": _TEXTS, "depends_on": _TEXTS, "conditional": _FLAG},
            ),
        },
        "waiting_for": {"type": "array", "items": _object(dict.fromkeys(("step", "task_id", "needs"), _TEXT))},
        "degraded_because": _TEXT,
        "fallback": _TEXT,
        "fallback_task_id": _TEXT,
        "dry_run": _FLAG,
        "risk_score": _COUNT,
        "approval": _object({}, {"reasons": _TEXTS, "quorum": _COUNT, "expires_at": _TEXT, "notes": _TEXTS}),
        "reasons": _TEXTS,
        "resolution": {"enum": ["applied", "not_applied"]},
    },
)
_TOOL = _object(
    {"name": _TEXT, "description": _TEXT, "input_schema": {"type": "object"}, "quality": _COUNT},
    {"cost": {"type": "number"}, "output_schema": {"type": "object"}, "tags": _TEXTS, "examples": _TEXTS},
)
_VOTE = _object({**dict.fromkeys(("person", "reason", "at"), _TEXT), "approve": _FLAG})
_APPROVAL = _object(
    {
        **dict.fromkeys(("task_id", "trace_id", "state", "agent", "capability", "created_at", "expires_at"), _TEXT),
        **dict.fromkeys(("user_id", "purpose", "description"), _TEXT_OR_NULL),
        **dict.fromkeys(("quorum_reachable", "may_approve"), _FLAG),
        "params": {"type": ["object", "null"]},
        "routes": {"type": ["array", "null"]},
        "reasons": _TEXTS,
        "quorum": _COUNT,
        "votes": {"type": "array", "items": _VOTE},
        "earlier_calls": {"type": "array", "items": _object(dict.fromkeys(("at", "capability", "status"), _TEXT))},
    }
)
_ENVELOPE = {
    **dict.fromkeys(("request_id", "task_id", "trace_id"), _TEXT_OR_NULL),
    "status": {"enum": Status.values},
    "result": {},
    "error": {"anyOf": [_ERROR, {"type": "null"}]},
    "meta": _META,
}
_ROUTE = {
    "verdict": {"enum": [verdict.value for verdict in Verdict]},
    "reason": {"enum": [*(reason.value for reason in Reason), None]},
    "choice": _TEXT_OR_NULL,
    "confidence": {"type": "number"},
    "strategy": {"enum": ["rule", "hybrid", "lexical", "llm"]},
    "candidates": {
        "type": "array",
        "items": _object({"name": _TEXT, "description": _TEXT, "score": {"type": "number"}}),
    },
}
_SCHEMAS = {
    "Approval": _APPROVAL,
    "Approvals": _object({"approvals": {"type": "array", "items": _APPROVAL}, "total": _COUNT}),
    "Token": _object({"token": _TEXT, "expires_at": _TEXT}),
    "Envelope": _object(_ENVELOPE),
    "Tools": _object(
        {
            "tools": {
                "type": "array",
                "items": {"anyOf": [_TOOL, {"type": "object", "description": "As `format` says."}]},
            }
        },
        {"trace_id": _TEXT, "prompt": _TEXT},
    ),
    "Route": _object({"trace_id": _TEXT, **_ROUTE}),
    "Asked": _object(
        _ENVELOPE | {"status": {"enum": [*Status.values, PROPOSED]}, "route": _object(_ROUTE)},
        {
            "call": _object(_CALLED),
            "proposed_call": _object(_CALLED | {"context": {"type": "object"}, "trace_id": _TEXT}),
        },
    ),
    "Probe": _object(
        {"status": _TEXT}, {"database": _TEXT, "broker": _TEXT, "search": {"enum": [mode.value for mode in Mode]}}
    ),
}


def component(name: str, description: str = "") -> OpenApiResponse:
    return OpenApiResponse({"$ref": f"#/components/schemas/{name}"}, description or name)


def page_size(default: int, most: int) -> OpenApiParameter:
    return OpenApiParameter("limit", {"type": "integer", "minimum": 1, "maximum": most}, default=default)


def envelopes(*statuses: int) -> dict[int, OpenApiResponse]:
    return {status: component("Envelope", _MEANINGS[status]) for status in statuses}


def add_components(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    result["components"] = {
        "schemas": _SCHEMAS,
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    result["security"] = [{"key": []}]
    return result


# The split view serves its script apart from the page, so the page can forbid inline script.
class DocsView(SpectacularSwaggerSplitView):
    url = "/v1/openapi.json"

    @property
    def default_response_headers(self) -> dict[str, Any]:
        return super().default_response_headers | settings.REACH_DOCS_HEADERS
