"""The routes that find tools: listing or searching them, choosing one for a request in words, and calling that one."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.db import Error as DatabaseError
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from reach_base.ids import new_id
from reach_base.schemas import Schema, object_schema
from registry.snapshot import CapabilityEntry, Snapshot
from routing.api.http import header_trace_id, with_headers
from routing.api.rest.base import AgentView, EnvelopeReply, Wait
from routing.api.rest.calls import latest
from routing.api.rest.openapi import COUNT, component, envelopes
from routing.calls.envelope import Envelope
from routing.calls.errors import Refusal
from routing.calls.gate.authentication import in_context
from routing.calls.request import CALL_SCHEMA, ID, TRACE_ID_PATTERN, CallRequest, malformed
from routing.policy.access import decide
from routing.policy.caller import Caller
from routing.resilience.routes import quality
from routing.search.findings import MAX_RESULTS, Finding
from routing.search.formats import FORMATS, once_per_tool, plain_tool
from routing.search.listing import all_tools
from routing.search.queries import (
    MAX_QUERY_LENGTH,
    PROPOSED,
    Asked,
    Query,
    ask,
    route,
    search_tools,
    split_tags,
    with_fallback,
)
from routing.search.ranking.scores import CONSIDERED

_PARAMETERS: dict[str, dict[str, Any]] = {
    "q": {"type": "string", "maxLength": MAX_QUERY_LENGTH, "description": "A request in words. Blank lists all."},
    "limit": COUNT | {"minimum": 1, "description": f"How many to return. With `q`, never more than {MAX_RESULTS}."},
    "tag": {"type": "string", "maxLength": 1000, "description": "Only tools with one of these, separated by commas."},
    "format": {"enum": list(FORMATS), "description": "The shape that a model provider takes."},
    "user_id": ID | {"description": "List what may be called for this end user."},
    "conversation_id": ID | {"description": "Recorded with the search."},
    "trace_id": {"type": "string", "pattern": TRACE_ID_PATTERN, "description": "The trace in which a search appears."},
}


class ToolsView(AgentView):
    tag = "Tools"
    query_schemas = _PARAMETERS

    @extend_schema(operation_id="list_tools", responses={200: component("Tools"), **envelopes(429)})
    def get(self, request: Request) -> Response:
        """List or search the tools this key may call."""
        snapshot, caller = self.snapshot, self.caller
        asked = self.read_query(lists=["tag"])
        stated: dict[str, Any] = {name: asked[name] for name in ("user_id", "conversation_id") if name in asked}
        caller, context = in_context(snapshot, caller, stated)
        tags, limit = split_tags(asked.get("tag", "")), asked.get("limit", 0)
        if text := asked.get("q", "").strip():
            more = {"trace_id": asked.get("trace_id") or header_trace_id(request.META) or new_id()}
            tools = search_tools(snapshot, caller, Query(text, tags, limit or MAX_RESULTS, more["trace_id"], context))
        else:
            more, tools = {}, all_tools(snapshot, caller, tags)[: limit or None]
        if "format" in asked:
            return Response(FORMATS[asked["format"]](tools) | more)
        return Response({"tools": _listed(snapshot, caller, tools), **more})


def _listed(snapshot: Snapshot, caller: Caller, tools: list[CapabilityEntry]) -> list[dict[str, Any]]:
    """Describe tools that the caller may use, each with the present quality of its routes."""
    qualities: dict[tuple[str, ...], int] = {}
    listed = []
    for tool in tools:
        routes = decide(snapshot, caller, tool).routes if len(tool.routes) > 1 else tool.routes
        if (services := tuple(route.service for route in routes)) not in qualities:
            qualities[services] = quality(snapshot, routes)
        cost = {} if tool.cost is None else {"cost": tool.cost}
        listed.append({**_definition(tool), "quality": qualities[services], **cost})
    return listed


@once_per_tool
def _definition(tool: CapabilityEntry) -> dict[str, Any]:
    optional = {"output_schema": tool.shown_schema, "tags": tool.tags or None, "examples": tool.examples or None}
    return plain_tool(tool) | {name: value for name, value in optional.items() if value is not None}


_CALL = CALL_SCHEMA["properties"]
_WORDS = {
    "query": {"type": "string", "pattern": r"\S", "maxLength": MAX_QUERY_LENGTH, "description": "What the user wants."},
    "tags": {"type": "array", "items": {"type": "string"}, "description": "Only tools with one of these."},
}
_ROUTE = object_schema(_WORDS | {name: _CALL[name] for name in ("trace_id", "context", "request_id")}, "query")
_KNOWN = {"type": "object", "description": "Values that are already known. They are used as they are."}
_FALLBACK = {"type": "boolean", "description": "False lets no other tool stand in for one that fails."}
_ASK_OPTIONS = {"params": _KNOWN, "select": _CALL["select"], "timeout_ms": _CALL["timeout_ms"], "fallback": _FALLBACK}
_ASK = object_schema(_ROUTE["properties"] | _ASK_OPTIONS, "query")


class _WordsView(AgentView):
    tag = "Tools"

    def read_words(self, schema: dict[str, Any]) -> tuple[Caller, Query, CallRequest, bool]:
        """Split the body into the caller with its user, the query, the call's options, and the `fallback` flag."""
        body = with_headers(self.read_body(), self.request.META)
        names = ("query", "tags", "fallback") if isinstance(body, dict) else ()
        own = {name: body.pop(name) for name in names if name in body}
        # The rest is a call without its capability, and is read as one.
        request = CallRequest.parse(body | {"capability": "-"} if isinstance(body, dict) else body)
        if problems := Schema(schema).problems(own | body | {"context": request.context}):
            raise malformed(*problems)
        caller, context = in_context(self.snapshot, self.caller, request.context)
        query = Query(own["query"], own.get("tags", ()), trace_id=request.trace_id, context=context)
        return caller, query, replace(request, capability=""), own.get("fallback", True)


class RouteView(_WordsView):
    @extend_schema(
        operation_id="route",
        request={"application/json": _ROUTE},
        responses={200: component("Route"), **envelopes(429)},
    )
    def post(self, request: Request) -> Response:
        """Choose the tool for a request.

        Nothing is called.
        """
        caller, query, *_ = self.read_words(_ROUTE)
        return Response({"trace_id": query.trace_id, **_described(route(self.snapshot, caller, query))})


class AskView(_WordsView):
    @extend_schema(
        operation_id="ask",
        request={"application/json": _ASK},
        responses=dict.fromkeys((200, 202), component("Asked")) | envelopes(404, 409, 422, 429),
    )
    def post(self, request: Request) -> Response:
        """Choose a tool, fill in its parameters and call it.

        Only a read is run. A write comes back as `proposed_call`, to be sent to /v1/call.
        """
        _, query, call, may_fall_back = self.read_words(_ASK)
        asked = ask(lambda: self._caller_now(query), query, call)

        def reply(outcome: Envelope, wait: Wait | None = None) -> Response:
            # The first call is recorded, so what happens to a second must not hide how it ended.
            with suppress(Refusal, DatabaseError):
                if may_fall_back:
                    outcome = with_fallback(asked, lambda: self._caller_now(query), query, outcome)
            return EnvelopeReply(outcome | _about(asked), wait)

        envelope, seconds = asked.answer.envelope, asked.answer.wait_seconds
        return reply(envelope, Wait(envelope["task_id"], seconds, lambda: reply(latest(envelope))) if seconds else None)

    def _caller_now(self, query: Query) -> tuple[Snapshot, Caller]:
        caller, snapshot = self.authenticate_again()
        return snapshot, in_context(snapshot, caller, query.context)[0]


def _about(asked: Asked) -> dict[str, Any]:
    """The fields that `/v1/ask` adds to the envelope."""
    about: dict[str, Any] = {"route": _described(asked.finding)}
    request, envelope = asked.request, asked.answer.envelope
    call = {"capability": request.capability, "params": request.params}
    if envelope["task_id"]:
        about["call"] = call
    elif envelope["status"] == PROPOSED:
        # Without its context it would run for no user, and so not as it was checked.
        about["proposed_call"] = call | {"context": request.context, "trace_id": request.trace_id}
        if request.select:
            about["proposed_call"]["select"] = request.select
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
