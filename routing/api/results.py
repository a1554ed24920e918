"""Paging through a result that was cut."""

from django.http import HttpRequest, HttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema

from reach_base.schemas import Schema, object_schema
from routing.api import openapi
from routing.api.base import EnvelopeReply, ReachView
from routing.calls.paging import result_page

_QUERY = Schema(object_schema({"cursor": {"type": "string", "maxLength": 4000}}))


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
