"""The routes that search and export the history, for a person's key."""

from django.http import HttpResponseBase
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from audit.history.export import FIELDS, FORMATS, as_json, download
from audit.history.search.filters import CHOICES, EXACT_FILTERS, FILTERS, Filters, read_filters
from audit.history.search.results import PAGE_SIZE, page_of
from audit.history.search.scope import Scope, scope_of
from reach_base.problems import InvalidInput, Problem
from routing.api.rest import openapi
from routing.api.rest.base import PersonView, permission
from routing.api.rest.openapi import list_of, record
from routing.calls.request import malformed

MAX_PAGE_SIZE = 500

_FILTERS = [
    OpenApiParameter(
        name, str, description=str(label), enum=CHOICES.get(name), many=name in EXACT_FILTERS, explode=True
    )
    for name, label in FILTERS.items()
]
_PAGING = [
    OpenApiParameter("cursor", str, description="The `next_cursor` of the page before"),
    OpenApiParameter("limit", openapi.page_size(PAGE_SIZE, MAX_PAGE_SIZE)),
]
_FIELD_TYPES = {
    **{name: {"type": "string"} for name in FIELDS},
    **{name: {"type": ["string", "null"]} for name in ("at", "requested_at")},
    "attempts": {"type": "integer"},
    "verified": {"type": "boolean"},
    "events": {"type": "array", "items": {"type": "object"}},
    **{name: {"type": ["integer", "null"]} for name in ("id", "position", "capability_version", "duration_ms")},
    **{name: {"type": "object"} for name in ("summary", "detail")},
    "approvers": {"type": "array", "items": {"type": "string"}},
}
_ENTRY = {"type": "object", "required": list(FIELDS), "properties": _FIELD_TYPES}
_PAGE = record({"entries": list_of(_ENTRY), "next_cursor": {"type": ["string", "null"]}})


class _HistoryView(PersonView):
    permission_classes = [permission(scope_of, "only admins, auditors and owners read the history")]
    # A HEAD would run, and record, a whole export.
    http_method_names = ["get"]

    @property
    def scope(self) -> Scope:
        return scope_of(self.person) or Scope({})

    def read_filters(self, *options: str) -> Filters:
        """Read the query, apart from the parameters named in `options`, as the console's search does."""
        given = self.request.query_params.lists()
        return read_filters((name, value) for name, values in given if name not in options for value in values)

    def handle_exception(self, exc: Exception) -> Response:
        return super().handle_exception(malformed(*exc.problems) if isinstance(exc, InvalidInput) else exc)


class SearchView(_HistoryView):
    @extend_schema(operation_id="search_history", parameters=[*_FILTERS, *_PAGING], responses={200: _PAGE})
    def get(self, request: Request) -> Response:
        """Search the history.

        Newest first. Follow `next_cursor` until it is null, also after a short page.
        Needs the key of an admin or auditor, or of an owner, who gets only the calls to their services.
        """
        filters, options = self.read_filters("cursor", "limit"), request.query_params
        limit = _limit(options.get("limit", str(PAGE_SIZE)))
        found, next_cursor = page_of(filters, self.scope, options.get("cursor", ""), limit)
        entries = [as_json(entry, filters.by_request) for entry in found]
        return Response({"entries": entries, "next_cursor": next_cursor})


class ExportView(_HistoryView):
    @extend_schema(
        operation_id="export_history",
        parameters=[*_FILTERS, OpenApiParameter("format", str, enum=list(FORMATS), default="jsonl")],
        responses={(200, form.content_type.partition(";")[0]): str for form in FORMATS.values()},
    )
    def get(self, request: Request) -> HttpResponseBase:
        """Download every match of a search.

        Oldest first. The export is itself recorded. Needs the same key as a search.
        """
        filters = self.read_filters("format")
        return download(str(self.person), filters, self.scope, request.query_params.get("format", "jsonl"))


def _limit(text: str) -> int:
    if text not in map(str, range(1, MAX_PAGE_SIZE + 1)):
        raise InvalidInput(Problem("limit", f"must be a whole number from 1 to {MAX_PAGE_SIZE}"))
    return int(text)
