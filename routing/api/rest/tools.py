"""The tools that a caller may use, or the few of them that fit a request."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema

from reach_base.ids import new_id
from reach_base.schemas import Schema, object_schema
from registry.snapshot import CapabilityEntry, Snapshot
from routing.api.http import header_trace_id
from routing.api.rest import openapi
from routing.api.rest.base import JsonReply, ReachView
from routing.calls.gate.authentication import in_context
from routing.calls.request import ID, TRACE_ID_PATTERN
from routing.policy.access import decide
from routing.policy.caller import Caller
from routing.resilience.routes import quality
from routing.search.formats.tools import FORMATS, plain_tool
from routing.search.listing import all_tools
from routing.search.query import MAX_QUERY_LENGTH, MAX_RESULTS, Query, split_tags
from routing.search.searching import search_tools

_PARAMETERS: dict[str, dict[str, Any]] = {
    "q": {"type": "string", "maxLength": MAX_QUERY_LENGTH, "description": "A request in words. Blank lists all."},
    "limit": {
        "type": "string",
        "pattern": "^[1-9][0-9]{0,8}$",
        "description": f"How many to return. With `q`, never more than {MAX_RESULTS}.",
    },
    "tag": {"type": "string", "maxLength": 1000, "description": "Only tools with one of these, separated by commas."},
    "format": {"enum": list(FORMATS), "description": "The shape that a model provider takes."},
    "user_id": ID | {"description": "List what may be called for this end user."},
    "conversation_id": ID | {"description": "Recorded with the search."},
    "trace_id": {"type": "string", "pattern": TRACE_ID_PATTERN, "description": "The trace in which a search appears."},
}
_QUERY = Schema(object_schema(_PARAMETERS))


class ToolsView(ReachView):
    @extend_schema(
        operation_id="list_tools",
        summary="List or search the tools this key may call",
        tags=["Tools"],
        parameters=[
            OpenApiParameter(name, rule, description=rule["description"]) for name, rule in _PARAMETERS.items()
        ],
        responses={200: openapi.component("Tools"), **openapi.envelopes(400, 401, 403, 429, 503)},
    )
    def get(self, request: HttpRequest) -> HttpResponse:
        snapshot, caller = self.authenticate_agent()
        asked = self.query(_QUERY, lists=["tag"])
        stated: dict[str, Any] = {name: asked[name] for name in ("user_id", "conversation_id") if name in asked}
        caller, context = in_context(snapshot, caller, stated)
        tags, limit = split_tags(asked.get("tag", "")), int(asked.get("limit", 0))
        if text := asked.get("q", "").strip():
            more = {"trace_id": asked.get("trace_id") or header_trace_id(request.META) or new_id()}
            tools = search_tools(snapshot, caller, Query(text, tags, limit or MAX_RESULTS, more["trace_id"], context))
        else:
            more, tools = {}, all_tools(snapshot, caller, tags)[: limit or None]
        if "format" in asked:
            return JsonReply(FORMATS[asked["format"]](tools) | more)
        return JsonReply({"tools": [_listed(snapshot, caller, tool) for tool in tools], **more})


def _listed(snapshot: Snapshot, caller: Caller, tool: CapabilityEntry) -> dict[str, Any]:
    optional = {
        "output_schema": tool.shown_schema,
        "tags": tool.tags or None,
        "examples": tool.examples or None,
        "quality": quality(snapshot, decide(snapshot, caller, tool).routes),
        "cost": tool.cost,
    }
    return plain_tool(tool) | {name: value for name, value in optional.items() if value is not None}
