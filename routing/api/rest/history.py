"""Searching and exporting the history, for a person's key."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qsl

from django.http import HttpRequest, HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema

from audit.history.export import FIELDS, FORMATS, as_json, download
from audit.history.search.filters import CHOICES, EXACT_FILTERS, FILTERS, Filters, read_filters
from audit.history.search.finding import PAGE_SIZE
from audit.history.search.requests import page_of
from audit.history.search.scope import Scope, scope_of
from reach_base.problems import InvalidInput, Problem
from routing.api.rest import openapi
from routing.api.rest.base import JsonReply, ReachView
from routing.calls.errors import forbidden
from routing.calls.request import malformed
from routing.policy.caller import Decision

MAX_PAGE_SIZE = 500

_WHO = "Needs the key of an admin or auditor, or of an owner, who gets only the calls to their services."
_FILTERS = [
    OpenApiParameter(
        name,
        str,
        description=str(label),
        enum=CHOICES.get(name),
        many=name in EXACT_FILTERS,
        explode=True,
    )
    for name, label in FILTERS.items()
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
_PAGE = {
    "type": "object",
    "required": ["entries", "next_cursor"],
    "properties": {
        "entries": {"type": "array", "items": {"type": "object", "required": list(FIELDS), "properties": _FIELD_TYPES}},
        "next_cursor": {"type": ["string", "null"]},
    },
}
_REFUSALS = openapi.envelopes(400, 401, 403, 503)


class _HistoryView(ReachView):
    # A HEAD would run, and record, a whole export.
    http_method_names = ["get"]

    def reader_scope(self) -> Scope:
        if (scope := scope_of(self.authenticate_person())) is None:
            raise forbidden(Decision(["only admins, auditors and owners read the history"], code="not_permitted"))
        return scope

    def asked(self, *options: str) -> tuple[Filters, dict[str, str]]:
        pairs = parse_qsl(self.request.META.get("QUERY_STRING", ""), keep_blank_values=True)
        return read_filters(pair for pair in pairs if pair[0] not in options), dict(pairs)


class SearchView(_HistoryView):
    @extend_schema(
        operation_id="search_history",
        summary="Search the history",
        description=f"Newest first. Follow `next_cursor` until it is null, also after a short page. {_WHO}",
        tags=["People"],
        parameters=[
            *_FILTERS,
            OpenApiParameter("cursor", str, description="The `next_cursor` of the page before"),
            openapi.page_size(PAGE_SIZE, MAX_PAGE_SIZE),
        ],
        responses={200: _PAGE, **_REFUSALS},
    )
    def get(self, request: HttpRequest) -> HttpResponseBase:
        scope = self.reader_scope()
        with _refusing_bad_input():
            filters, options = self.asked("cursor", "limit")
            limit = _limit(options.get("limit", str(PAGE_SIZE)))
            found, next_cursor = page_of(filters, scope, options.get("cursor", ""), limit)
        entries = [as_json(entry, filters.by_request) for entry in found]
        return JsonReply({"entries": entries, "next_cursor": next_cursor})


class ExportView(_HistoryView):
    @extend_schema(
        operation_id="export_history",
        summary="Download every match of a search",
        description=f"Oldest first. The export is itself recorded. {_WHO}",
        tags=["People"],
        parameters=[*_FILTERS, OpenApiParameter("format", str, enum=list(FORMATS), default="jsonl")],
        responses={(200, form.content_type.partition(";")[0]): OpenApiTypes.STR for form in FORMATS.values()}
        | _REFUSALS,
    )
    def get(self, request: HttpRequest) -> HttpResponseBase:
        scope = self.reader_scope()
        with _refusing_bad_input():
            filters, options = self.asked("format")
            return download(str(self.person), filters, scope, options.get("format", "jsonl"))


@contextmanager
def _refusing_bad_input() -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise malformed(*error.problems) from None


def _limit(text: str) -> int:
    if text not in map(str, range(1, MAX_PAGE_SIZE + 1)):
        raise InvalidInput(Problem("limit", f"must be a whole number from 1 to {MAX_PAGE_SIZE}"))
    return int(text)
