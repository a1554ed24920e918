from collections.abc import Callable, Iterator
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from audit.admin.display import badge, call_link, lines, page_url, shown, side_by_side
from audit.admin.errors import error_shown
from audit.admin.pages import ConsoleAdmin, Line
from audit.admin.search_page import filters_in, search_context, trace_link
from audit.entries import is_authentic
from audit.export.streaming import download
from audit.models import Entry
from audit.search.scope import Scope, scope_of
from reach_base.problems import InvalidInput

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


def recorded_lines(entry: Entry) -> list[Line]:
    """What the entry holds beyond its columns, which was redacted before it was stored."""
    parts = entry.summary | entry.detail | {"approvers": ", ".join(entry.approvers)}
    return [
        Line(
            label=_PARTS.get(name, capfirst(name.replace("_", " "))),
            value=_LAYOUTS.get(name, shown)(part),
        )
        for name, part in parts.items()
        if part not in (None, "", [])
    ]


@admin.register(Entry)
class EntryAdmin(ConsoleAdmin):
    introduction = _("Every call, refusal and change of configuration. Entries are signed and cannot be edited.")
    fieldsets = (
        (None, {"fields": ("at", "kind", "outcome", "code", "actor", "subject", "agent", "user", "signature")}),
        (
            _("Call"),
            {
                "fields": (
                    *("capability", "capability_version", "service", "credential", "duration_ms", "attempts"),
                    *("task_id", "request_id", "trace_id", "conversation_id", "inference_id"),
                )
            },
        ),
    )

    def has_view_permission(self, request: HttpRequest, obj: Entry | None = None) -> bool:
        return scope_of(request.user) is not None

    def get_urls(self) -> list[URLPattern]:
        export = self.admin_site.admin_view(require_POST(self._export))
        return [path("export/", export, name="audit_entry_export"), *super().get_urls()]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Entry]:
        return super().get_queryset(request).defer("detail", "summary", "approvers")

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Entry | None:
        entry = super().get_object(request, object_id)
        return entry if entry and _scope(request).covers(entry) else None

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        scope = _scope(request)
        if request.method == "POST":
            raise PermissionDenied
        introduction = self.introduction if scope.services is None else _("Calls to your teams' services.")
        context = search_context(request, scope)
        return self.render(request, "history_search", title=_("History"), introduction=introduction, **context)

    def value_of(self, request: HttpRequest, row: Entry, name: str) -> Any:
        if name == "task_id" and request.user.has_perm("calls.view_call"):
            return call_link(row.task_id)
        return trace_link(row.trace_id) if name == "trace_id" else super().value_of(request, row, name)

    def sections(self, request: HttpRequest, row: Entry, form: forms.Form | None) -> Iterator[tuple[Any, list[Line]]]:
        try:
            row.refresh_from_db(fields=["detail", "summary", "approvers"])
            recorded = recorded_lines(row)
        except (InvalidInput, TypeError):  # Tampering left something unreadable, and the signature will say so.
            row.detail, row.summary, row.approvers, recorded = None, None, None, []
        yield from super().sections(request, row, form)
        yield _("Recorded"), recorded

    @admin.display(description=_("status"))
    def outcome(self, entry: Entry) -> str:
        return entry.status and badge(entry.status)

    @admin.display(description=_("signature (MAC)"))
    def signature(self, entry: Entry) -> str:
        if is_authentic(entry):
            return badge("valid", _("Valid"))
        return side_by_side(badge("invalid", _("Not valid")), _("This entry was altered after it was written."))

    def _export(self, request: HttpRequest) -> HttpResponseBase:
        scope, actor = _scope(request), request.user.get_username()
        try:
            return download(actor, filters_in(request.GET), scope, request.POST.get("format", ""))
        except InvalidInput as error:
            messages.error(request, str(error))
            return redirect(page_url(Entry, "changelist"))


def _scope(request: HttpRequest) -> Scope:
    if (scope := scope_of(request.user)) is None:
        raise PermissionDenied
    return scope
