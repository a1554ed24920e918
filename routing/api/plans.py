"""Running steps that an agent composed itself."""

from django.http import HttpRequest, HttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema

from reach_base.schemas import Schema, object_schema
from registry.compiled.flows import PLAN
from routing.api import openapi
from routing.api.base import ReachView
from routing.api.calls import call_request, reply_to
from routing.calls import gate
from routing.calls.plans import PLAN_FIELDS
from routing.calls.request import CALL_SCHEMA

_AS_FOR_CALLS = {name: rule for name, rule in CALL_SCHEMA["properties"].items() if name not in ("capability", "params")}
_TIMEOUT = {"type": "integer", "minimum": 1, "description": "The time budget of the whole plan."}
_BODY = object_schema(PLAN_FIELDS | _AS_FOR_CALLS | {"timeout_ms": _TIMEOUT}, "steps")
# The rest is checked as for any call.
_VALIDATOR = Schema(_BODY | {"properties": PLAN_FIELDS | dict.fromkeys(_AS_FOR_CALLS, True)})
_EXAMPLE = {
    "steps": [
        {"id": "order", "capability": "query_order", "params": {"order_id": "A1001"}},
        {"id": "stock", "capability": "stock_level", "params": {"sku": "${order.sku}"}},
    ],
    "result": {"status": "${order.status}", "stock": "${stock}"},
}


class PlansView(ReachView):
    @extend_schema(
        operation_id="run_plan",
        summary="Run a plan",
        description="Steps as in a workflow. Each is a call of its own, and needs its own grant.",
        tags=["Calls"],
        request={"application/json": _BODY | {"examples": [_EXAMPLE]}},
        parameters=[OpenApiParameter("Idempotency-Key", str, "header", description="The same as `request_id`.")],
        responses=openapi.envelopes(200, 202, 400, 401, 403, 409, 413, 422, 429, 503),
    )
    def post(self, request: HttpRequest) -> HttpResponse:
        snapshot, caller = self.authenticate_agent()
        body = self.json_body(_VALIDATOR)
        params = {name: body.pop(name) for name in PLAN_FIELDS if name in body}
        call = call_request(body | {"capability": PLAN, "params": params}, request.META)
        return reply_to(gate.submit(snapshot, caller, call))
