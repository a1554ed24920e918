"""The list of runs, and a run's live graph with what each step was sent and gave."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.middleware.csrf import get_token
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from audit.admin.entries import check_lines
from audit.history import lookup
from audit.models import Entry
from reach_base.encryption import DecryptionFailed
from reach_base.pages.base import ConsoleAdmin, Operation
from reach_base.pages.display import badge, error_shown, moment, page_url, shown
from reach_base.pages.lists import column, text_filter
from reach_base.pages.views import wants_json
from registry.snapshot.flows import WORKFLOW
from routing.calls.admin.calls import CallAdmin
from routing.calls.admin.display import length, status_badges, trace_url
from routing.calls.history import entry_so_far
from routing.calls.models import Call
from routing.workflows import reports
from routing.workflows.admin.graph import STATUS_LABELS, draw
from routing.workflows.engine import flow_of
from routing.workflows.models import Run
from routing.workflows.progress import Progress, Record

# With more calls than this, the page lists only those of the step that was chosen in the graph.
CALLS_SHOWN = 30
_LEADING_COLUMNS = (column("created_at", _("time")), column("capability", _("workflow")))
_CANCELLING = _("No further step starts. Writes that have left are waited for, and finished steps are compensated.")
_PARTS = {"params": _("Input"), "result": _("Output"), "error": _("Error")}


@admin.register(Run)
class RunAdmin(ConsoleAdmin):
    introduction = _("Calls of workflows, and the plans that agents composed themselves.")
    list_display = (*_LEADING_COLUMNS, "agent", "user", "outcome", "duration")
    list_filter = ("created_at", text_filter("agent", _("agent")), text_filter("capability", _("workflow")))
    list_filter_submit = True
    search_fields, search_help_text = CallAdmin.search_fields, CallAdmin.search_help_text
    ordering = ("-task_id",)
    show_full_result_count = False
    operations = (
        Operation("cancel", _("Cancel run"), _CANCELLING, "calls.cancel_call", lambda run: run.can_be_cancelled),
    )
    cancel, outcome, duration = CallAdmin.cancel, CallAdmin.outcome, CallAdmin.duration

    def get_queryset(self, request: HttpRequest) -> QuerySet[Run]:
        runs = Run.objects.filter(service=WORKFLOW)
        return runs.defer("encrypted_request", "encrypted_full_result", "encrypted_progress")

    def changeform_view(self, request: HttpRequest, object_id: str | None = None, *_: Any, **__: Any) -> HttpResponse:
        """Show the run. The page's script asks the same address for JSON."""
        if object_id is None or request.method == "POST":
            return super().changeform_view(request, object_id)
        run = self.visible_row(request, object_id)
        buttons = [button for button in self._buttons(request, run) if button[1]]
        context = {"title": str(run), "buttons": buttons, **_page_context(run, request.GET.get("step", ""))}
        if wants_json(request):
            html = render_to_string("workflows/run.html", context, request)
            return JsonResponse({"html": html, "token": get_token(request)})
        return self.render(request, "run", run, **context)

    def links(self, request: HttpRequest, row: Run) -> Iterator[tuple[Any, str]]:
        yield _("Outer run"), row.run_id and page_url(Run, "change", row.run_id)
        yield _("Call"), page_url(Call, "change", row.pk)
        yield _("Trace"), trace_url(request, row.trace_id)


def _page_context(run: Call, chosen: str) -> dict[str, Any]:
    about = {"run": run, "status": status_badges(run), "began": moment(run.created_at)}
    about["took"] = run.duration_ms is not None and length(timedelta(milliseconds=run.duration_ms))
    try:
        flow, progress = flow_of(run), Progress.of(run.progress)
    except DecryptionFailed:
        return about | {"damaged": True}
    if run.finished:
        _catch_up(progress)
    lines = {line["id"]: line for line in reports.Trace(flow, progress).as_json()["steps"]}
    records = list(progress.records.values())
    if too_many := len(records) > CALLS_SHOWN:
        records = [record for record in records if record.step == chosen]
    task_ids = [run.pk, *(record.task_id for record in records if record.task_id)]
    calls = Call.objects.defer("encrypted_full_result").in_bulk(task_ids)
    entries = lookup.outcomes_of(task_ids)
    firsts = {record.step: record for record in reversed(records)}
    return about | {
        "graph": draw(flow, lines),
        "parts": _parts(run, entries.get(run.pk)),
        "waits": [wait | {"url": _where_to_act(wait)} for wait in progress.waits()],
        "too_many": too_many,
        "calls": [
            _call(record, calls.get(record.task_id), entries.get(record.task_id))
            | {"is_first": firsts[record.step] is record}
            for record in records
        ],
    }


def _catch_up(progress: Progress) -> None:
    """Show what became of the open steps of a run that was ended from outside, as by a restore."""
    records = {record.task_id: record for record in progress.open_records()}
    for task_id, status in Call.objects.filter(pk__in=records).values_list("pk", "status"):
        records[task_id].status, records[task_id].waits = status, []


def _where_to_act(wait: dict[str, str]) -> str:
    if wait["needs"] == "approval":
        return reverse("approvals:request", args=[wait["task_id"]])
    return page_url(Call, "change", wait["task_id"])


def _call(record: Record, call: Call | None, entry: Entry | None) -> dict[str, Any]:
    # A call that was never accepted has no summary, and its message may quote what it was given.
    never_made = [(_PARTS["error"], shown(record.error["code"]))] if record.error and not record.task_id else []
    return {
        "record": record,
        "status": status_badges(call) if call else badge(record.status, STATUS_LABELS[record.status]),
        "began": call and moment(call.started_at or call.created_at),
        "took": record.ms and length(timedelta(milliseconds=record.ms)),
        "url": call and page_url(Run if call.is_run else Call, "change", call.pk),
        "parts": never_made or _parts(call, entry),
    }


def _parts(call: Call | None, entry: Entry | None) -> list[tuple[Any, str]]:
    """A call's input, output and error, redacted as in the history. Only its own page shows, and records, more."""
    if entry is None and call and not call.finished:
        entry = entry_so_far(call)
    if entry is None:
        return []
    return [(line.label, line.value) for line in check_lines(entry)] + [
        (label, (error_shown if name == "error" and entry.verified else shown)(entry.summary[name]))
        for name, label in _PARTS.items()
        if entry.summary.get(name) is not None
    ]
