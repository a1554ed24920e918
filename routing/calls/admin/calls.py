"""The list of calls and a call's own page."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from approvals.models import ApprovalRequest
from approvals.panel import panel_of
from audit.admin.entries import check_lines, recorded_lines
from audit.history import lookup
from audit.models import Entry
from reach_base.pages.base import ConsoleAdmin, Line, Operation
from reach_base.pages.display import badge, lines, page_url, shown, side_by_side
from reach_base.pages.lists import choice_filter, column, text_filter
from reach_base.problems import InvalidInput, Problem
from registry.admin.base import person_of
from registry.roles import sees_everything
from routing.calls import interventions
from routing.calls.admin import worklists
from routing.calls.admin.display import resolution_choices, status_badges, trace_url, with_console_status
from routing.calls.admin.worklists import CANCELLING
from routing.calls.errors import Refusal
from routing.calls.models import Call
from routing.calls.states import Status
from routing.calls.visibility import answerable_calls, visible_calls

_FIELDS = (
    *("outcome", "capability", "capability_version", "agent", "user", "service", "credential", "created_at"),
    *("duration", "attempts", "task_id", "request_id", "trace_id", "resolved_by", "resolved_at"),
)


@admin.register(Call)
class CallAdmin(ConsoleAdmin):
    introduction = _("Calls that the gate accepted. Refused requests are in the history.")
    list_before_template = "calls/above_list.html"
    list_display = (column("created_at", _("time")), "capability", "agent", "user", "service", "outcome", "duration")
    list_filter = (
        choice_filter("status__exact", _("status"), lambda request: Status.choices, with_console_status),
        *("created_at", text_filter("agent", _("agent")), text_filter("capability", _("capability"))),
        text_filter("service", _("service")),
    )
    list_filter_submit = True
    search_fields = ("task_id__exact", "request_id__exact", "trace_id__exact", "agent", "capability", "user")
    search_help_text = _("Name or id")
    # Ids begin with the time, and have an index.
    ordering = ("-task_id",)
    show_full_result_count = False
    submit_label = _("Record what happened")
    fieldsets = ((None, {"fields": _FIELDS}),)
    operations = (
        Operation("cancel", _("Cancel call"), CANCELLING, "calls.cancel_call", lambda call: call.can_be_cancelled),
    )

    def get_urls(self) -> list[URLPattern]:
        views = {
            "live": worklists.live_board,
            "unknown": worklists.unresolved_page,
            "cancel_selected": require_POST(worklists.cancel_selected),
            "resolve_selected": require_POST(worklists.resolve_selected),
        }
        admin_view = self.admin_site.admin_view
        own = [path(f"{name}/", admin_view(view), name=f"calls_call_{name}") for name, view in views.items()]
        return own + super().get_urls()

    def get_queryset(self, request: HttpRequest) -> QuerySet[Call]:
        return visible_calls(person_of(request)).defer("encrypted_request", "encrypted_outcome")

    def has_change_permission(self, request: HttpRequest, obj: Call | None = None) -> bool:
        if obj is None or not obj.resolvable:
            return request.user.has_perm("calls.resolve_call")
        return answerable_calls(person_of(request)).filter(pk=obj.pk).exists()

    def links(self, request: HttpRequest, row: Call) -> Iterator[tuple[Any, str]]:
        yield _("Trace"), trace_url(request, row.trace_id)
        if (row.is_run or row.run_id) and sees_everything(request.user):
            yield _("Run"), reverse("admin:workflows_run_change", args=[row.pk if row.is_run else row.run_id])
        if row.finished and sees_everything(request.user):
            yield _("Open payload"), f"{reverse('payload')}?task_id={row.pk}"
        approval = ApprovalRequest.objects.filter(pk=row.pk).first()
        if approval and request.user in panel_of(approval).members:
            yield _("Approval"), reverse("approvals:request", args=[row.pk])

    def notices(self, request: HttpRequest, row: Call) -> Iterator[Any]:
        if row.needs_resolution and row.status != Status.UNKNOWN:
            yield worklists.effects_notice(row)
        elif row.needs_resolution:
            yield _(
                "This write may have been sent, and its outcome is not known. Someone has to check whether it "
                "happened, and record that here. The agent has been told not to repeat it."
            )
        elif not row.finished:
            yield _("This call has not finished. Its parameters and outcome appear here when it has.")

    def sections(self, request: HttpRequest, row: Call, form: forms.Form | None) -> Iterator[tuple[Any, list[Line]]]:
        yield from super().sections(request, row, form)
        if row.held and not row.finished:
            yield _("Approval"), _hold_lines(row)
        for entry in lookup.checked(Entry.objects.filter(task_id=row.task_id).order_by("id")):
            title = _("Request and outcome (redacted)") if entry.kind == Entry.Kind.CALL else entry.get_kind_display()
            yield capfirst(title), [*check_lines(entry), *_entry_lines(row, entry)]
        clues = [worklists.look_for(row)] if row.needs_resolution else []
        yield _("Resolve"), [*clues, *(Line(field) for field in form or ())]

    def form_fields(self, request: HttpRequest, row: Call) -> dict[str, forms.Field]:
        # A form sent for a call that someone else has just resolved still gets its answer.
        return worklists.resolution_fields([row]) if row.needs_resolution or request.method == "POST" else {}

    def render(self, request: HttpRequest, template: str, row: Any = None, **context: Any) -> HttpResponse:
        if template == "confirm":
            context["items"] = [worklists.shown_params(row)]
        return super().render(request, template, row, **context)

    def submit(self, request: HttpRequest, form: forms.Form, row: Call) -> HttpResponse:
        try:
            worklists.resolve_as_answered(request, row, form.cleaned_data)
        except Refusal as refusal:
            raise InvalidInput(Problem("", str(refusal))) from None
        messages.success(request, _("The resolution is recorded."))
        return redirect(page_url(row, "change", row.pk))

    def cancel(self, request: HttpRequest, call: Call) -> None:
        try:
            ended = interventions.cancel(call.task_id, request.user.get_username()).finished
            messages.success(request, _("The call is cancelled.") if ended else _("The run is undoing its steps."))
        except Refusal as refusal:
            messages.error(request, str(refusal))

    @admin.display(description=_("status"), ordering="status")
    def outcome(self, call: Call) -> str:
        return status_badges(call)

    @admin.display(description=_("duration"))
    def duration(self, call: Call) -> str:
        return "" if call.duration_ms is None else _("%d ms") % call.duration_ms


def _entry_lines(call: Call, entry: Entry) -> list[Line]:
    if entry.kind not in (Entry.Kind.VOTE, Entry.Kind.RESOLUTION):
        return recorded_lines(entry)
    answer = badge(entry.status, resolution_choices([call]).get(entry.status))
    said = lines([side_by_side(answer, shown(entry.at)), entry.summary.get("note", "")])
    return [Line(label=entry.actor, value=said)]


def _hold_lines(call: Call) -> list[Line]:
    """Say why a waiting call was held, from its row, since the history has this only once the call has finished."""
    approval = call.readable_request.get("approval", {})
    return [
        Line(label=_("Held because"), value=lines(approval.get("reasons", ()))),
        Line(label=_("Risk score"), value=shown(call.readable_request.get("risk"))),
        Line(label=_("Quorum"), value=shown(approval.get("quorum"))),
    ]
