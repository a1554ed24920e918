"""The console's pages for the history: the search, one entry, and the export."""

from collections.abc import Callable, Iterator
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from audit.admin.search_page import ALTERED, filters_in, mark_of, plainer_url, search_context, trace_link
from audit.history import lookup
from audit.history.export import download
from audit.history.search.filters import MAX_FILTER_LENGTH
from audit.history.search.scope import NAMED, Scope, choices_for, scope_of
from audit.models import Entry
from reach_base.exact_json import value_problems
from reach_base.pages.base import ConsoleAdmin, Line
from reach_base.pages.display import badge, call_link, error_shown, lines, page_url, shown, side_by_side
from reach_base.pages.views import require
from reach_base.problems import InvalidInput

_OWN_FIELDS = ("requested", "at", "kind", "outcome", "code", "actor", "subject", "agent", "user", "signature")
_CALL_FIELDS = (
    *("capability", "capability_version", "service", "credential", "duration_ms", "attempts"),
    *("task_id", "request_id", "trace_id", "conversation_id", "inference_id"),
)
_PARTS = {
    "params": _("Parameters"),
    "result": _("Result"),
    "error": _("Error"),
    "note": _("Note"),
    "reasons": _("Reasons"),
    "held_because": _("Held because"),
    "risk_score": _("Risk score"),
    "approvers": _("Approved by"),
    "before": _("Before"),
    "after": _("After"),
}

_LAYOUTS: dict[str, Callable[[Any], Any]] = {"reasons": lines, "held_because": lines, "error": error_shown}


def check_lines(entry: Entry) -> list[Line]:
    """The mark of an entry that fails its check, to go above whatever a page shows of it."""
    return [] if entry.verified else [Line(label=_("Check"), value=side_by_side(mark_of(entry), ALTERED))]


def recorded_lines(entry: Entry) -> list[Line]:
    """What the entry holds beyond its columns, which was redacted before it was stored."""
    parts = entry.summary | entry.detail | {"approvers": ", ".join(entry.approvers)}
    # The parts of an altered entry may have any shape.
    layouts = _LAYOUTS if entry.verified else {}
    return [
        Line(label=_PARTS.get(name, capfirst(name.replace("_", " "))), value=layouts.get(name, shown)(part))
        for name, part in parts.items()
        if part not in (None, "", [])
    ]


@admin.register(Entry)
class EntryAdmin(ConsoleAdmin):
    introduction = _("Every call, refusal and change of configuration. Entries are signed and cannot be edited.")
    fieldsets = ((None, {"fields": _OWN_FIELDS}), (_("Call"), {"fields": _CALL_FIELDS}))

    def has_view_permission(self, request: HttpRequest, obj: Entry | None = None) -> bool:
        return scope_of(request.user) is not None

    def get_urls(self) -> list[URLPattern]:
        export = self.admin_site.admin_view(require_POST(self._export))
        return [
            path("export/", export, name="audit_entry_export"),
            path("choices/", self.admin_site.admin_view(self._choices), name="audit_entry_choices"),
            *super().get_urls(),
        ]

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Entry | None:
        is_id = object_id.isascii() and object_id.isdigit() and len(object_id) < 19
        found = lookup.by_id([int(object_id)] if is_id else [])
        return next(filter(required_scope(request).covers, found.values()), None)

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        scope = required_scope(request)
        require(request.method != "POST")
        if url := plainer_url(request):
            return redirect(url)
        introduction = self.introduction if scope.services is None else _("Calls to your teams' services.")
        context = search_context(request, scope)
        return self.render(request, "history_search", title=_("History"), introduction=introduction, **context)

    def value_of(self, request: HttpRequest, row: Entry, name: str) -> Any:
        if name == "task_id" and request.user.has_perm("calls.view_call"):
            return call_link(row.task_id)
        return trace_link(row.trace_id) if name == "trace_id" else super().value_of(request, row, name)

    def notices(self, request: HttpRequest, row: Entry) -> list[Any]:
        return [] if row.verified else [ALTERED]

    def sections(self, request: HttpRequest, row: Entry, form: forms.Form | None) -> Iterator[tuple[Any, list[Line]]]:
        yield from super().sections(request, row, form)
        yield _("Recorded"), recorded_lines(row)

    @admin.display(description=_("requested"))
    def requested(self, entry: Entry) -> Any:
        return None if entry.requested_at == entry.at else entry.requested_at

    @admin.display(description=_("status"))
    def outcome(self, entry: Entry) -> str:
        return entry.status and badge(entry.status)

    @admin.display(description=_("signature (MAC)"))
    def signature(self, entry: Entry) -> str:
        return mark_of(entry) or badge("valid", _("Valid"))

    def _export(self, request: HttpRequest) -> HttpResponseBase:
        scope, actor = required_scope(request), request.user.get_username()
        search = f"{page_url(Entry, 'changelist')}?{request.GET.urlencode()}"
        try:
            filters = filters_in(request)
        except InvalidInput:  # The page says what is wrong with them.
            return redirect(search)
        try:
            return download(actor, filters, scope, request.POST.get("format", ""))
        except InvalidInput as error:
            messages.error(request, str(error))
            return redirect(search)

    def _choices(self, request: HttpRequest) -> HttpResponse:
        required_scope(request)
        name, text = request.GET.get("filter"), request.GET.get("text", "").strip()
        if name not in NAMED or len(text) > MAX_FILTER_LENGTH or value_problems(text):
            raise BadRequest
        return JsonResponse({"choices": choices_for(request.user, name, text)})


def required_scope(request: HttpRequest) -> Scope:
    """What the person may read of the history. Answers 403 if that is nothing."""
    if (scope := scope_of(request.user)) is None:
        raise PermissionDenied
    return scope
