"""The tools that a caller may use."""

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request

from reach_base.schemas import Schema, object_schema
from routing.api import openapi
from routing.api.base import JsonReply, ReachView
from routing.policy.access import usable_capabilities

_QUERY = Schema(object_schema({}))


class ToolsView(ReachView):
    @extend_schema(
        operation_id="list_tools",
        summary="List the tools this key may call",
        tags=["Tools"],
        responses={200: openapi.component("Tools"), **openapi.envelopes(400, 401, 403, 503)},
    )
    def get(self, request: Request) -> HttpResponse:
        snapshot, caller = self.authenticate_agent()
        self.query(_QUERY)
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
            for tool in usable_capabilities(snapshot, caller)
        ]
        return JsonReply({"tools": tools})
