"""The OpenAPI description: what drf-spectacular derives from our views, and the schemas of the replies."""

from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse

from routing.api.rest.base import AgentAuthentication, PersonAuthentication
from routing.calls.states import Status
from routing.search.findings import Reason, Verdict
from routing.search.queries import PROPOSED
from routing.search.ranking.index import Mode

_MEANINGS = {
    200: "Finished. `status` gives the outcome.",
    202: "Accepted and not finished.",
    400: "Malformed request.",
    401: "Missing, unknown or revoked key.",
    403: "Not allowed.",
    404: "No such capability, task or file.",
    409: "Conflicts with an earlier call, or with the call's state.",
    410: "The result has been pruned or erased.",
    413: "The body is too large.",
    422: "The parameters do not fit the capability.",
    429: "A rate limit is reached (see `Retry-After`), or the quota of files.",
    503: "Paused, too busy, or cannot be recorded now. See `Retry-After`.",
}
TEXT, COUNT, FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
_TEXT_OR_NULL = {"type": ["string", "null"]}
_COUNT_OR_NULL = {"type": ["integer", "null"]}
OFFSET = COUNT | {"minimum": 0, "maximum": 10**9 - 1, "default": 0}


def record(required: dict[str, Any], optional: dict[str, Any] | None = None) -> dict[str, Any]:
    """The schema of an object in a reply. Unlike a request's, it allows fields to be added."""
    return {"type": "object", "required": list(required), "properties": required | (optional or {})}


def list_of(item: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": item}


def page_size(default: int, most: int) -> dict[str, Any]:
    return COUNT | {"minimum": 1, "maximum": most, "default": default}


_TEXTS = list_of(TEXT)
_CALLED = {"capability": TEXT, "params": {"type": "object"}}
_ERROR = record(
    {
        **dict.fromkeys(("code", "message", "hint", "stage"), TEXT),
        "kind": {"enum": ["business", "system"]},
        "retryable": FLAG,
        "retries_left": COUNT,
        "side_effect": {"enum": ["none", "applied", "unknown"]},
    },
    {
        "fields": list_of(record({"field": TEXT, "message": TEXT})),
        "reasons": _TEXTS,
        "retry_after_ms": COUNT,
        "risk_score": COUNT,
        "task_id": TEXT,
        "repeatable": FLAG,
        "earlier": {"type": "object", "description": "For `duplicate_write`, the envelope of the earlier call."},
        "step": TEXT,
        "not_undone": _TEXTS,
        "upstream": record({"status": {}, "body": {}, "truncated": FLAG}, {"content_type": TEXT}),
    },
)
_STEP = record(
    dict.fromkeys(("id", "capability", "status"), TEXT),
    {"code": TEXT, "reasons": _TEXTS, "depends_on": _TEXTS, "conditional": FLAG, "more": FLAG, "held": FLAG},
)
_FILE = {**dict.fromkeys(("file", "filename", "content_type", "sha256"), TEXT), "size": COUNT}
_META = record(
    {
        **dict.fromkeys(("tool_name", "service", "retrieved_at"), _TEXT_OR_NULL),
        "latency_ms": {"type": ["integer", "null"]},
        **dict.fromkeys(("retry_count", "record_count"), COUNT),
        **dict.fromkeys(("truncated", "degraded"), FLAG),
    },
    {
        "omitted": _TEXTS,
        "masked": _TEXTS,
        "summary": TEXT,
        "file": record(_FILE),
        "next": _TEXT_OR_NULL,
        "more": record({"total": _COUNT_OR_NULL, "next": {"type": ["object", "null"]}}),
        "headers": {"type": "object", "additionalProperties": TEXT},
        "page_bytes": COUNT,
        **dict.fromkeys(("shape", "select", "select_error"), TEXT),
        "unmatched": _TEXTS,
        "page": record({"path": {"type": "array"}, **dict.fromkeys(("offset", "total"), _COUNT_OR_NULL)}),
        "budget_left_ms": COUNT,
        "steps": list_of(_STEP),
        "waiting_for": list_of(record(dict.fromkeys(("step", "task_id", "needs"), TEXT))),
        "degraded_because": TEXT,
        "fallback": TEXT,
        "fallback_task_id": TEXT,
        "dry_run": FLAG,
        "risk_score": COUNT,
        "approval": record({}, {"reasons": _TEXTS, "quorum": COUNT, "expires_at": TEXT, "notes": _TEXTS}),
        "reasons": _TEXTS,
        "resolution": {"enum": ["applied", "not_applied"]},
    },
)
_TOOL = record(
    {"name": TEXT, "description": TEXT, "input_schema": {"type": "object"}, "quality": COUNT},
    {"cost": {"type": "number"}, "output_schema": {"type": "object"}, "tags": _TEXTS, "examples": _TEXTS},
)
_VOTE = record({**dict.fromkeys(("person", "reason", "at"), TEXT), "approve": FLAG})
_APPROVAL = record(
    {
        **dict.fromkeys(("task_id", "trace_id", "state", "agent", "capability", "created_at", "expires_at"), TEXT),
        **dict.fromkeys(("user_id", "purpose", "description"), _TEXT_OR_NULL),
        **dict.fromkeys(("quorum_reachable", "may_approve"), FLAG),
        "params": {"type": ["object", "null"]},
        "files": list_of(record(_FILE)),
        "routes": {"type": ["array", "null"]},
        "reasons": _TEXTS,
        "quorum": COUNT,
        "votes": list_of(_VOTE),
        "earlier_calls": list_of(record(dict.fromkeys(("at", "capability", "status"), TEXT))),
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
    "candidates": list_of(record({"name": TEXT, "description": TEXT, "score": {"type": "number"}})),
}
_FORMATTED_TOOL = {"type": "object", "description": "As `format` says."}
_ASKED = _ENVELOPE | {"status": {"enum": [*Status.values, PROPOSED]}, "route": record(_ROUTE)}
_PROPOSED_CALL = record(_CALLED | {"context": {"type": "object"}, "trace_id": TEXT}, {"select": TEXT})
_SCHEMAS = {
    "Approval": _APPROVAL,
    "Approvals": record({"approvals": list_of(_APPROVAL), "total": COUNT}),
    "File": record(_FILE | {"expires_at": TEXT}),
    "Token": record({"token": TEXT, "expires_at": TEXT}),
    "Envelope": record(_ENVELOPE),
    "Tools": record({"tools": list_of({"anyOf": [_TOOL, _FORMATTED_TOOL]})}, {"trace_id": TEXT, "prompt": TEXT}),
    "Route": record({"trace_id": TEXT, **_ROUTE}),
    "Asked": record(_ASKED, {"call": record(_CALLED), "proposed_call": _PROPOSED_CALL}),
    "Probe": record({"status": TEXT}, {"database": TEXT, "broker": TEXT, "search": {"enum": list(map(str, Mode))}}),
}


def component(name: str, description: str = "") -> OpenApiResponse:
    return OpenApiResponse({"$ref": f"#/components/schemas/{name}"}, description or name)


def envelopes(*statuses: int) -> dict[int, OpenApiResponse]:
    return {status: component("Envelope", _MEANINGS[status]) for status in statuses}


def add_components(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    """drf-spectacular's postprocessing hook, which adds the schemas that `component` refers to."""
    result["components"]["schemas"] = _SCHEMAS
    return result


class ReachSchema(AutoSchema):
    """Describes a route from its view. A method's docstring gives the summary, and after a blank line the description.

    A view lists only the replies that are particular to it. The refusals of a bad key, body or query are added here.
    """

    view: Any

    def get_summary(self) -> str:
        return super().get_description().partition("\n\n")[0].removesuffix(".")

    def get_description(self) -> str:  # type: ignore[override]
        return super().get_description().partition("\n\n")[2]

    def get_tags(self) -> list[str]:
        return [self.view.tag]

    def get_request_serializer(self) -> Any:
        return self.view.body_schema and {"application/json": self.view.body_schema}

    def get_override_parameters(self) -> list[Any]:
        schemas = self.view.query_schemas.items()
        return [OpenApiParameter(name, schema, description=schema.get("description", "")) for name, schema in schemas]

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        if (operation := super().get_operation(*args, **kwargs)) is None:
            return None
        statuses = [401, 403, 503] if self.view.authentication_classes else []
        if "requestBody" in operation:
            statuses += [400, 413]
        elif any(parameter["in"] == "query" for parameter in operation.get("parameters", ())):
            statuses.append(400)
        content = {"application/json": {"schema": component("Envelope").response}}
        refusals = {str(status): {"content": content, "description": _MEANINGS[status]} for status in statuses}
        return operation | {"responses": dict(sorted((refusals | operation["responses"]).items()))}


class AgentKeyScheme(OpenApiAuthenticationExtension):
    target_class: Any = AgentAuthentication
    name = "key"

    def get_security_definition(self, auto_schema: AutoSchema) -> dict[str, Any]:
        return {"type": "http", "scheme": "bearer", "description": self.target.__doc__}


class PersonKeyScheme(AgentKeyScheme):
    target_class = PersonAuthentication
    name = "person_key"
