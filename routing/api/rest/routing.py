"""Requests in words: choosing a tool, and choosing one, filling it in and calling it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse
from drf_spectacular.utils import extend_schema

from reach_base.schemas import Schema, object_schema
from registry.snapshot import Snapshot
from routing.api.http import with_headers
from routing.api.rest import openapi
from routing.api.rest.base import EnvelopeReply, JsonReply, ReachView, Wait
from routing.api.rest.calls import latest
from routing.calls.envelope import Envelope
from routing.calls.errors import Refusal
from routing.calls.gate.authentication import in_context
from routing.calls.request import CALL_SCHEMA, CallRequest, malformed
from routing.policy.caller import Caller
from routing.search.asking import PROPOSED, Asked, ask, with_stand_in
from routing.search.confidence import CONSIDERED
from routing.search.finding import Finding
from routing.search.query import MAX_QUERY_LENGTH, Query
from routing.search.searching import route

_CALL = CALL_SCHEMA["properties"]
_WORDS = {
    "query": {"type": "string", "pattern": r"\S", "maxLength": MAX_QUERY_LENGTH, "description": "What the user wants."},
    "tags": {"type": "array", "items": {"type": "string"}, "description": "Only tools with one of these."},
}
_ROUTE = object_schema(_WORDS | {name: _CALL[name] for name in ("trace_id", "context", "request_id")}, "query")
_ASK = object_schema(
    {
        **_ROUTE["properties"],
        "params": {"type": "object", "description": "Values that are already known. They are used as they are."},
        "timeout_ms": _CALL["timeout_ms"],
        "fallback": {"type": "boolean", "description": "False lets no other tool stand in for one that fails."},
    },
    "query",
)


class _WordsView(ReachView):
    def read(self, schema: dict[str, Any]) -> tuple[Snapshot, Caller, Query, CallRequest, bool]:
        snapshot, caller = self.authenticate_agent()
        body = with_headers(self.json_body(), self.request.META)
        own = {
            name: body.pop(name) for name in ("query", "tags", "fallback") if isinstance(body, dict) and name in body
        }
        # The rest is a call without its capability, and is read as one.
        request = CallRequest.parse(body | {"capability": "-"} if isinstance(body, dict) else body)
        if problems := Schema(schema).problems(own | body | {"context": request.context}):
            raise malformed(*problems)
        caller, context = in_context(snapshot, caller, request.context)
        query = Query(own["query"], own.get("tags", ()), trace_id=request.trace_id, context=context)
        return snapshot, caller, query, replace(request, capability=""), own.get("fallback", True)


class RouteView(_WordsView):
    @extend_schema(
        operation_id="route",
        summary="Choose the tool for a request",
        description="Nothing is called.",
        tags=["Tools"],
        request={"application/json": _ROUTE},
        responses={200: openapi.component("Route"), **openapi.envelopes(400, 401, 403, 413, 429, 503)},
    )
    def post(self, request: HttpRequest) -> HttpResponse:
        snapshot, caller, query, *_ = self.read(_ROUTE)
        return JsonReply({"trace_id": query.trace_id, **_described(route(snapshot, caller, query))})


class AskView(_WordsView):
    @extend_schema(
        operation_id="ask",
        summary="Choose a tool, fill in its parameters and call it",
        description="Only a read is run. A write comes back as `proposed_call`, to be sent to /v1/call.",
        tags=["Tools"],
        request={"application/json": _ASK},
        responses={
            **{status: openapi.component("Asked") for status in (200, 202)},
            **openapi.envelopes(400, 401, 403, 404, 409, 413, 422, 429, 503),
        },
    )
    def post(self, request: HttpRequest) -> HttpResponse:
        *_, query, call, may_stand_in = self.read(_ASK)
        asked = ask(lambda: self._caller_now(query), query, call)

        def reply(ending: Envelope, wait: Wait | None = None) -> HttpResponse:
            # The first call is recorded, so what happens to a second must not hide how it ended.
            with suppress(Refusal, DatabaseError):
                ending = (
                    with_stand_in(asked, lambda: self._caller_now(query), query, ending) if may_stand_in else ending
                )
            return EnvelopeReply(ending | _about(asked), wait)

        envelope, seconds = asked.answer.envelope, asked.answer.wait_seconds
        return reply(envelope, Wait(envelope["task_id"], seconds, lambda: reply(latest(envelope))) if seconds else None)

    def _caller_now(self, query: Query) -> tuple[Snapshot, Caller]:
        snapshot, caller = self.authenticate_agent()
        return snapshot, in_context(snapshot, caller, query.context)[0]


def _about(asked: Asked) -> dict[str, Any]:
    about: dict[str, Any] = {"route": _described(asked.finding)}
    request, envelope = asked.request, asked.answer.envelope
    call = {"capability": request.capability, "params": request.params}
    if envelope["task_id"]:
        about["call"] = call
    elif envelope["status"] == PROPOSED:
        # Without its context it would run for no user, and so not as it was checked.
        about["proposed_call"] = call | {"context": request.context, "trace_id": request.trace_id}
    return about


def _described(finding: Finding) -> dict[str, Any]:
    return {
        "verdict": finding.verdict.value,
        "reason": finding.reason and finding.reason.value,
        "choice": finding.choice and finding.choice.name,
        "confidence": round(finding.confidence, 3),
        "strategy": finding.strategy,
        "candidates": [
            {"name": each.tool.name, "description": each.tool.description, "score": round(each.score, 3)}
            for each in finding.candidates[:CONSIDERED]
        ],
    }
