"""The routes for calls and plans: making one, following it, paging its result, cancelling it and resolving it."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema

from reach_base.event_loop import in_thread, inline_or_thread
from reach_base.schemas import Schema, object_schema
from registry.snapshot import acurrent_snapshot
from registry.snapshot.flows import PLAN
from routing.api.http import CLIENT_LEFT, MAX_WAIT_SECONDS, bearer_in, json_body, with_headers
from routing.api.rest import openapi
from routing.api.rest.base import EnvelopeReply, ReachView, Wait, internal_error, refusal_reply
from routing.calls import gate, history, interventions
from routing.calls.envelope import Envelope, call_envelope
from routing.calls.errors import Refusal
from routing.calls.gate.authentication import authenticate
from routing.calls.gate.plans import PLAN_FIELDS
from routing.calls.models import Call
from routing.calls.paging import result_page
from routing.calls.request import CALL_SCHEMA, CallRequest
from routing.calls.visibility import calls_of, find_call, visible_calls

logger = logging.getLogger(__name__)


_TASK_QUERY = Schema(object_schema({"wait": {"type": "string", "pattern": r"^\d{1,9}(\.\d{1,9})?$"}}))
_RESOLUTION = object_schema(
    {
        "applied": {"type": "boolean", "description": "Whether the service carried the write out."},
        "note": {"type": "string", "maxLength": 1000, "description": "How you know."},
    },
    "applied",
)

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

_QUERY = Schema(object_schema({"cursor": {"type": "string", "maxLength": 4000}}))


class CallView(ReachView):
    @extend_schema(
        operation_id="call",
        summary="Call a capability",
        description="An accepted call answers 200 when finished and 202 when not, whatever its outcome.",
        tags=["Calls"],
        request={"application/json": CALL_SCHEMA | {"examples": [openapi.EXAMPLE_CALL]}},
        parameters=[OpenApiParameter("Idempotency-Key", str, "header", description="The same as `request_id`.")],
        responses=openapi.envelopes(200, 202, 400, 401, 403, 404, 409, 413, 422, 429, 503),
    )
    def post(self, request: HttpRequest) -> HttpResponse:
        snapshot, caller = self.authenticate_agent()
        return reply_to(gate.submit(snapshot, caller, call_request(self.json_body(), request.META)))


class TaskView(ReachView):
    @extend_schema(
        operation_id="get_task",
        summary="Get a call's current envelope",
        tags=["Calls"],
        parameters=[
            OpenApiParameter("wait", float, description=f"Wait up to this many seconds ({MAX_WAIT_SECONDS} at most).")
        ],
        responses=openapi.envelopes(200, 202, 400, 401, 403, 404, 503),
    )
    def get(self, request: HttpRequest, task_id: str) -> HttpResponse:
        def look() -> Envelope:
            _, caller = self.authenticate_agent()
            return call_envelope(find_call(calls_of(caller), task_id))

        envelope = look()
        seconds = min(float(self.query(_TASK_QUERY).get("wait", 0)), MAX_WAIT_SECONDS)
        return EnvelopeReply(envelope, Wait(task_id, seconds, lambda: self._again(look)) if seconds else None)

    def _again(self, look: Callable[[], Envelope]) -> HttpResponse:
        """The key is checked anew, as it may have been revoked during the wait."""
        try:
            return EnvelopeReply(look())
        except Exception as error:
            return self.handle_exception(error)


class CancelView(ReachView):
    @extend_schema(
        operation_id="cancel_task",
        summary="Cancel a call",
        description="A write that has been sent cannot be cancelled. A workflow answers 202 while it undoes its steps.",
        tags=["Calls"],
        request=None,
        responses=openapi.envelopes(200, 202, 401, 403, 404, 409, 503),
    )
    def post(self, request: HttpRequest, task_id: str) -> HttpResponse:
        _, caller = self.authenticate_agent()
        return EnvelopeReply(call_envelope(interventions.cancel(find_call(calls_of(caller), task_id).pk)))


class ResolutionView(ReachView):
    @extend_schema(
        operation_id="resolve_task",
        summary="Record what became of an unknown write",
        description="Needs the key of an admin or approver.",
        tags=["People"],
        request={"application/json": _RESOLUTION},
        responses=openapi.envelopes(200, 400, 401, 403, 404, 409, 413, 503),
    )
    def post(self, request: HttpRequest, task_id: str) -> HttpResponse:
        person = self.authenticate_person()
        body = self.json_body(Schema(_RESOLUTION))
        call = find_call(visible_calls(person), task_id)
        # A plain copy: a person reads this reply, so the call's own caller has heard nothing by it.
        return EnvelopeReply(dict(call_envelope(interventions.resolve(person, call.pk, **body))))


async def answer_call(environ: dict[str, Any]) -> HttpResponse:
    """`POST /v1/call` on the event loop, so that a call which waits for its service holds no thread."""
    caller = None
    try:
        snapshot = await acurrent_snapshot()
        caller = await inline_or_thread(authenticate, snapshot, bearer_in(environ.get("HTTP_AUTHORIZATION", "")))
        request = await inline_or_thread(lambda: call_request(json_body(environ), environ))
        return reply_to(await gate.asubmit(snapshot, caller, request))
    except (Refusal, DatabaseError) as error:
        return refusal_reply(await in_thread(history.recorded, error, caller))
    except Exception:
        logger.exception("v1/call failed unexpectedly")
        return internal_error()


def reply_to(answer: gate.Answer) -> HttpResponse:
    envelope = answer.envelope
    wait = Wait(envelope["task_id"], answer.wait_seconds, lambda: EnvelopeReply(latest(envelope)), until_held=True)
    return EnvelopeReply(envelope, wait if answer.wait_seconds else None)


def latest(envelope: Envelope) -> Envelope:
    """The call was accepted, so even without a database the reply must not look like a refusal."""
    with suppress(DatabaseError):
        envelope = call_envelope(Call.objects.get(pk=envelope["task_id"]))
    return envelope


def call_request(body: Any, environ: dict[str, Any]) -> CallRequest:
    return CallRequest.parse(with_headers(body, environ), environ[CLIENT_LEFT])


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


class ResultView(ReachView):
    @extend_schema(
        operation_id="get_result_page",
        summary="Get the next page of a result that was cut",
        description="Follow `meta.next` until it is null. The service is not called again.",
        tags=["Calls"],
        parameters=[OpenApiParameter("cursor", str, description="From `meta.next`. Leave it out for the first page.")],
        responses=openapi.envelopes(200, 202, 400, 401, 403, 404, 410, 503),
    )
    def get(self, request: HttpRequest, task_id: str) -> HttpResponse:
        _, caller = self.authenticate_agent()
        return EnvelopeReply(result_page(caller, task_id, self.query(_QUERY).get("cursor")))
