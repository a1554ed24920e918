"""The tools that a caller may use."""

from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request

from reach_base.schemas import Schema, object_schema
from registry.compiled import CapabilityEntry
from registry.snapshot import Snapshot
from routing.api import openapi
from routing.api.base import JsonReply, ReachView
from routing.calls.authentication import in_context
from routing.calls.failures import forbidden
from routing.calls.request import ID
from routing.guard.routes import quality
from routing.policy.access import decide, standing, usable_capabilities
from routing.policy.caller import Caller

_QUERY = Schema(object_schema({"user_id": ID}))


class ToolsView(ReachView):
    @extend_schema(
        operation_id="list_tools",
        summary="List the tools this key may call",
        tags=["Tools"],
        parameters=[OpenApiParameter("user_id", str, description="List what may be called for this end user.")],
        responses={200: openapi.component("Tools"), **openapi.envelopes(400, 401, 403, 503)},
    )
    def get(self, request: Request) -> HttpResponse:
        snapshot, caller = self.authenticate_agent()
        caller, _ = in_context(snapshot, caller, self.query(_QUERY))
        if denial := standing(caller):
            raise forbidden(denial)
        return JsonReply({"tools": [_listed(snapshot, caller, tool) for tool in usable_capabilities(snapshot, caller)]})


def _listed(snapshot: Snapshot, caller: Caller, tool: CapabilityEntry) -> dict[str, Any]:
    listed = {
        "name": tool.name,
        "description": tool.description,
        "input_schema": tool.input_schema,
        "output_schema": tool.shown_schema,
        "examples": tool.examples or None,
        "quality": quality(snapshot, decide(snapshot, caller, tool).routes),
        "cost": tool.cost,
    }
    return {name: value for name, value in listed.items() if value is not None}
