from collections.abc import Iterator
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext_lazy as _

from audit.admin.display import badge, call_link, lines, shown, side_by_side
from audit.admin.lists import column, text_filter
from audit.admin.pages import ConsoleAdmin, Line
from audit.entries import is_authentic
from audit.models import Entry
from reach_base.problems import InvalidInput

_PARTS = {
    "params": _("Parameters"),
    "result": _("Result"),
    "error": _("Error"),
    "note": _("Note"),
    "reasons": _("Reasons"),
    "before": _("Before"),
    "after": _("After"),
}


def recorded_lines(entry: Entry) -> list[Line]:
    """What the entry holds beyond its columns, which was redacted before it was stored."""
    return [
        Line(label=_PARTS.get(name, capfirst(name)), value=lines(part) if name == "reasons" and part else shown(part))
        for name, part in (entry.summary | entry.detail).items()
        if part not in (None, "", [])
    ]


@admin.register(Entry)
class EntryAdmin(ConsoleAdmin):
    introduction = _("Every call, refusal and change of configuration. Entries are signed and cannot be edited.")
    list_display = (column("at", _("time")), "kind", "who", "what", "outcome", "code")
    list_filter = (
        *("kind", "at", text_filter("status", _("status")), text_filter("agent", _("agent"))),
        *(text_filter("capability", _("capability")), text_filter("service", _("service"))),
        *(text_filter("user", _("end user")), text_filter("actor", _("person"))),
        text_filter("subject", _("what was changed")),
    )
    list_filter_submit = True
    search_fields = (
        *("task_id__exact", "request_id__exact", "trace_id__exact"),
        *("agent", "actor", "capability", "subject"),
    )
    search_help_text = _("Name or id")
    ordering = ("-id",)
    show_full_result_count = False
    fieldsets = (
        (None, {"fields": ("at", "kind", "outcome", "code", "actor", "subject", "agent", "user", "signature")}),
        (
            _("Call"),
            {
                "fields": (
                    *("capability", "capability_version", "service", "credential", "duration_ms", "call"),
                    *("request_id", "trace_id", "conversation_id", "inference_id"),
                )
            },
        ),
    )

    def get_queryset(self, request: HttpRequest) -> QuerySet[Entry]:
        return super().get_queryset(request).defer("detail", "summary")

    def sections(self, request: HttpRequest, row: Entry, form: forms.Form | None) -> Iterator[tuple[Any, list[Line]]]:
        try:
            row.refresh_from_db(fields=["detail", "summary"])
            recorded = recorded_lines(row)
        except (InvalidInput, TypeError):  # Tampering left something unreadable, and the signature will say so.
            row.detail, row.summary, recorded = None, None, []
        yield from super().sections(request, row, form)
        yield _("Recorded"), recorded

    @admin.display(description=_("who"))
    def who(self, entry: Entry) -> str:
        return entry.actor or entry.agent

    @admin.display(description=_("what"))
    def what(self, entry: Entry) -> str:
        return Truncator(entry.capability or entry.subject).chars(70)

    @admin.display(description=_("status"))
    def outcome(self, entry: Entry) -> str:
        return entry.status and badge(entry.status)

    @admin.display(description=_("task"))
    def call(self, entry: Entry) -> str:
        return call_link(entry.task_id)

    @admin.display(description=_("signature (MAC)"))
    def signature(self, entry: Entry) -> str:
        if is_authentic(entry):
            return badge("valid", _("Valid"))
        return side_by_side(badge("invalid", _("Not valid")), _("This entry was altered after it was written."))
