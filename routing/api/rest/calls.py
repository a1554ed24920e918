"""The routes for calls and plans: making one, following it, paging its result, cancelling it and resolving it."""

from contextlib import suppress

from django.db import Error as DatabaseError
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from reach_base.schemas import object_schema
from registry.snapshot.flows import PLAN
from routing.api.http import MAX_WAIT_SECONDS, call_request
from routing.api.rest.base import AgentView, EnvelopeReply, PersonView, Wait
from routing.api.rest.openapi import COUNT, FLAG, TEXT, envelopes
from routing.calls import cursors, gate, interventions
from routing.calls.envelope import Envelope, call_envelope
from routing.calls.errors import Refusal
from routing.calls.gate.plans import PLAN_FIELDS
from routing.calls.models import Call
from routing.calls.paging import result_page
from routing.calls.request import CALL_SCHEMA, SELECT
from routing.calls.visibility import calls_of, find_call, visible_calls

_EXAMPLE_CALL = {"capability": "query_order", "params": {"order_id": "A1001"}}
_EXAMPLE_PLAN = {
    "steps": [
        {"id": "order", "capability": "query_order", "params": {"order_id": "A1001"}},
        {"id": "stock", "capability": "stock_level", "params": {"sku": "${order.sku}"}},
    ],
    "result": {"status": "${order.status}", "stock": "${stock}"},
}
_CALL_OPTIONS = {name: rule for name, rule in CALL_SCHEMA["properties"].items() if name not in ("capability", "params")}
_PLAN_TIMEOUT = COUNT | {"minimum": 1, "description": "The time budget of the whole plan."}
_PLAN = object_schema(PLAN_FIELDS | _CALL_OPTIONS | {"timeout_ms": _PLAN_TIMEOUT}, "steps")
_APPLIED = FLAG | {"description": "Whether the service carried the write out."}
_NOTE = TEXT | {"maxLength": 1000, "description": "How you know."}
_WAIT = {"type": "number", "minimum": 0, "description": f"Seconds to wait ({MAX_WAIT_SECONDS} at most)."}
_CURSOR = TEXT | {"maxLength": cursors.MAX_LENGTH, "description": "From `meta.next`. Leave it out for the first page."}
_IDEMPOTENCY_KEY = OpenApiParameter("Idempotency-Key", str, "header", description="The same as `request_id`.")


class CallView(AgentView):
    """Describes the route and refuses other methods. The server itself gives a POST to `answer_call`."""

    tag = "Calls"

    @extend_schema(
        operation_id="call",
        request={"application/json": CALL_SCHEMA | {"examples": [_EXAMPLE_CALL]}},
        parameters=[_IDEMPOTENCY_KEY],
        responses=envelopes(200, 202, 404, 409, 422, 429),
    )
    def post(self, request: Request) -> Response:
        """Call a capability.

        An accepted call answers 200 when finished and 202 when not, whatever its outcome.
        """
        return reply_to(gate.submit(self.snapshot, self.caller, call_request(self.read_body(), request.META)))


class PlansView(AgentView):
    tag = "Calls"
    # The options are checked later, as those of any call.
    body_schema = _PLAN | {"properties": PLAN_FIELDS | dict.fromkeys(_CALL_OPTIONS, True)}

    @extend_schema(
        operation_id="run_plan",
        request={"application/json": _PLAN | {"examples": [_EXAMPLE_PLAN]}},
        parameters=[_IDEMPOTENCY_KEY],
        responses=envelopes(200, 202, 409, 422, 429),
    )
    def post(self, request: Request) -> Response:
        """Run a plan.

        Steps as in a workflow. Each is a call of its own, and needs its own grant.
        """
        body = self.read_body()
        params = {name: body.pop(name) for name in PLAN_FIELDS if name in body}
        call = call_request(body | {"capability": PLAN, "params": params}, request.META)
        return reply_to(gate.submit(self.snapshot, self.caller, call))


class TaskView(AgentView):
    tag = "Calls"
    query_schemas = {"wait": _WAIT, "select": SELECT}

    @extend_schema(operation_id="get_task", responses=envelopes(200, 202, 404))
    def get(self, request: Request, task_id: str) -> Response:
        """Get a call's current envelope."""
        query = self.read_query()
        envelope = result_page(self.caller, task_id, select=query.get("select"))
        seconds = min(float(query.get("wait", 0)), MAX_WAIT_SECONDS)
        wait = Wait(task_id, seconds, lambda: self._after_wait(task_id, query.get("select")))
        return EnvelopeReply(envelope, wait if seconds else None)

    def _after_wait(self, task_id: str, select: str | None) -> Response:
        try:
            caller, _ = self.authenticate_again()
            return EnvelopeReply(result_page(caller, task_id, select=select))
        except (Refusal, DatabaseError) as error:
            return self.handle_exception(error)


class ResultView(AgentView):
    tag = "Calls"
    query_schemas = {"cursor": _CURSOR, "select": SELECT}

    @extend_schema(operation_id="get_result_page", responses=envelopes(200, 202, 404, 410))
    def get(self, request: Request, task_id: str) -> Response:
        """Get the next page of a result that was cut, or select from the whole result.

        Follow `meta.next` until it is null. The service is not called again.
        """
        return EnvelopeReply(result_page(self.caller, task_id, **self.read_query()))


class CancelView(AgentView):
    tag = "Calls"

    @extend_schema(operation_id="cancel_task", responses=envelopes(200, 202, 404, 409))
    def post(self, request: Request, task_id: str) -> Response:
        """Cancel a call.

        A write that has been sent cannot be cancelled. A workflow answers 202 while it undoes its steps.
        """
        return EnvelopeReply(call_envelope(interventions.cancel(find_call(calls_of(self.caller), task_id).pk)))


class ResolutionView(PersonView):
    body_schema = object_schema({"applied": _APPLIED, "note": _NOTE}, "applied")

    @extend_schema(operation_id="resolve_task", responses=envelopes(200, 404, 409))
    def post(self, request: Request, task_id: str) -> Response:
        """Record what became of an unknown write.

        Needs the key of an admin or approver.
        """
        body = self.read_body()
        call = find_call(visible_calls(self.person), task_id)
        # A plain copy earns no receipt: a person reads this reply, so the call's own caller has not heard it.
        return EnvelopeReply(dict(call_envelope(interventions.resolve(self.person, call.pk, **body))))


def reply_to(answer: gate.Answer) -> Response:
    """Reply with the gate's answer, or first wait for a worker to finish the call if the gate says so."""
    envelope = answer.envelope
    wait = Wait(envelope["task_id"], answer.wait_seconds, lambda: EnvelopeReply(latest(envelope)), until_held=True)
    return EnvelopeReply(envelope, wait if answer.wait_seconds else None)


def latest(envelope: Envelope) -> Envelope:
    """Read the envelope again. Without a database it is left as it is, since an accepted call is not refused."""
    with suppress(DatabaseError):
        envelope = call_envelope(Call.objects.get(pk=envelope["task_id"]))
    return envelope
