"""The calls that people act on: the live board, the queue of unresolved calls, and cancelling or resolving several.

Each of several is recorded by itself, and one that is too late stops no other.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import BadRequest
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.middleware.csrf import get_token
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminRadioSelectWidget

from audit.admin.entries import required_scope
from audit.history import lookup
from audit.models import Entry
from reach_base.pages.base import Line
from reach_base.pages.display import badge, lines, moment, page_url, shown, side_by_side
from reach_base.pages.forms import LongTextField
from reach_base.pages.views import paginate, render_page, require, wants_json
from registry.admin.base import person_of
from registry.roles import sees_everything
from registry.snapshot import Snapshot, current_snapshot
from routing.calls import history, interventions
from routing.calls.admin.display import (
    console_status,
    length,
    resolution_choices,
    status_badges,
    trace_url,
    with_console_status,
)
from routing.calls.errors import Refusal
from routing.calls.models import Call
from routing.calls.request import trace_headers
from routing.calls.states import UNFINISHED, Status
from routing.calls.timeline import wait_of
from routing.calls.visibility import answerable_calls, calls_in, unfinished, unresolved, visible_calls

_FILTERS = ("status", "service", "agent")


def live_board(request: HttpRequest) -> HttpResponse:
    """Show the board, or give its rows as JSON to the script that keeps it current."""
    context = _board(request)
    if wants_json(request):
        html = render_to_string("calls/live_rows.html", context, request)
        return JsonResponse({"html": html, "token": get_token(request)})
    return render_page(request, "calls/live.html", _("Live calls"), **context)


def _board(request: HttpRequest) -> dict[str, Any]:
    scope = required_scope(request)
    chosen = {name: value for name in _FILTERS if (value := request.GET.get(name))}
    calls = unfinished(calls_in(scope)).filter(**{name: value for name, value in chosen.items() if name != "status"})
    counts: Counter[Status] = Counter()
    for status, service, waits_for, count in calls.values_list("status", "service", "waits_for").annotate(Count("pk")):
        counts[console_status(Call(status=status, service=service, waits_for=waits_for))] += count
    listed = with_console_status(calls, chosen["status"]) if "status" in chosen else calls
    listed = listed.defer("encrypted_request", "timeline").order_by("created_at", "pk")
    page, snapshot = paginate(request, listed, MAX_SELECTED), current_snapshot()
    return {
        "counts": [(status.value, status.label, counts.get(status, 0)) for status in Status if status in UNFINISHED],
        "chosen": chosen,
        "page": page,
        "rows": [_row(request, call, snapshot) for call in page],
        "may_cancel": request.user.has_perm("calls.cancel_call"),
    }


def _row(request: HttpRequest, call: Call, snapshot: Snapshot) -> dict[str, Any]:
    now, wait = timezone.now(), wait_of(call, snapshot)
    return {
        "call": call,
        "url": page_url(call, "change", call.pk) if sees_everything(request.user) else "",
        "status": status_badges(call),
        "waits_for": wait.what,
        "left": wait.until and length(wait.until - now),
        "age": length(now - call.created_at),
        "trace": trace_url(request, call.trace_id),
    }


PAGE_SIZE = 20
_CODE = '<pre class="reach-code">{}</pre>'


def unresolved_page(request: HttpRequest) -> HttpResponse:
    require(request.user.has_perm("calls.view_call"))
    person = person_of(request)
    calls = unresolved(visible_calls(person)).defer("encrypted_request", "encrypted_outcome", "timeline")
    page = paginate(request, calls.order_by("created_at", "pk"), PAGE_SIZE)
    ids = [call.pk for call in page]
    theirs = set(answerable_calls(person).filter(pk__in=ids).values_list("pk", flat=True))
    outcomes = recorded_outcomes(ids)
    cards = [_card(request, call, outcomes[call.pk]) | {"theirs": call.pk in theirs} for call in page]
    title = _("Unresolved calls")
    return render_page(request, "calls/unknown.html", title, page=page, cards=cards, may_resolve=bool(theirs))


def recorded_outcomes(task_ids: list[str]) -> dict[str, list[Entry]]:
    """Return each call's entry and late outcomes, without any that fail their check, as someone will act on them."""
    found: dict[str, list[Entry]] = {task_id: [] for task_id in task_ids}
    entries = Entry.objects.filter(task_id__in=task_ids, kind__in=(Entry.Kind.CALL, Entry.Kind.LATE_OUTCOME))
    for entry in lookup.checked(entries.order_by("pk")):
        if entry.verified:
            found[entry.task_id].append(entry)
    return found


def effects_notice(call: Call) -> str:
    what = _("The service carried this write out, but its reply could not be used.")
    if call.is_run:
        what = _("This run failed, and some of its steps were carried out and not undone.")
    to_do = _(
        "An identical call is refused until you record that the change stays, or that it has been undone. "
        "Recording does not undo anything."
    )
    return f"{what} {to_do}"


def look_for(call: Call) -> Line:
    """Say how to find the call in its service's log: by its task id, and the headers that it was sent with."""
    if call.is_run:
        text = _("The steps of trace %(trace)s. Each was a call of its own, sent over HTTP with that X-Trace-Id.")
        return Line(label=_("Look for"), value=text % {"trace": call.trace_id})
    headers = {"Idempotency-Key": f'"{call.idempotency_key}"'} if call.idempotent else {}
    sent = [f"{name}: {value}" for name, value in (headers | trace_headers(call.trace_id, call.task_id)).items()]
    parts = [_("Task %(id)s. Over HTTP it was sent with:") % {"id": call.task_id}, format_html(_CODE, "\n".join(sent))]
    return Line(label=_("Look for"), value=lines(parts))


def _card(request: HttpRequest, call: Call, entries: list[Entry]) -> dict[str, Any]:
    outcome = next((entry for entry in entries if entry.kind == Entry.Kind.CALL), None)
    facts = [_late_outcome(entry) for entry in entries if entry.kind == Entry.Kind.LATE_OUTCOME]
    began = moment(call.started_at or call.created_at)
    sent = Line(label=_("Sent to"), value=side_by_side(call.service, began))
    facts.append(Line(label=_("Started"), value=began) if call.is_run else sent)
    if call.status != Status.UNKNOWN:
        facts.append(Line(label=_("To do"), value=effects_notice(call)))
    if outcome:
        error = outcome.summary.get("error") or {}
        facts.append(Line(label=_("Parameters"), value=shown(outcome.summary.get("params"))))
        facts.append(Line(label=_("What went wrong"), value=shown(error.get("message", outcome.code))))
        if not_undone := error.get("not_undone"):
            facts.append(Line(label=_("Steps not undone"), value=lines(not_undone)))
    else:
        facts.append(Line(label=_("Parameters"), value=_("The call's history entry is missing or has been altered.")))
    return {
        "call": call,
        "badge": badge("unknown", _("Outcome unknown") if call.status == Status.UNKNOWN else _("Failed, with effects")),
        "url": page_url(call, "change", call.pk),
        "trace": trace_url(request, call.trace_id),
        "age": length(timezone.now() - call.created_at),
        "facts": [*facts, look_for(call)],
    }


def _late_outcome(entry: Entry) -> Line:
    said = [shown(part) for name in ("result", "error") if (part := entry.summary.get(name)) is not None]
    return Line(label=_("Late outcome"), value=lines([side_by_side(badge(entry.status), moment(entry.at)), *said]))


# One page of the live board.
MAX_SELECTED = 100
# A longer note would be shortened in the history, which is the only place that keeps it.
MAX_NOTE_LENGTH = 500
CANCELLING = _("The agent is told that the call was cancelled. A write that has been sent cannot be stopped.")

_Act = Callable[[Call, dict[str, str]], Call]


@dataclass(frozen=True)
class _Action:
    title: Any
    consequence: Any
    done: Any
    permission: str
    # The view that the calls were selected in.
    origin: str


_CANCEL = _Action(_("Cancel these calls"), CANCELLING, _("Cancelled"), "calls.cancel_call", "live")
_RESOLVE = _Action(
    _("Record what happened"),
    _("The same answer is recorded for each of these calls. It cannot be changed afterwards."),
    *(_("Recorded"), "calls.resolve_call", "unknown"),
)


def resolution_fields(calls: Iterable[Call]) -> dict[str, forms.Field]:
    radio: dict[str, Any] = {"choices": resolution_choices(calls), "widget": UnfoldAdminRadioSelectWidget}
    final = _("This is recorded once and cannot be changed.")
    note = LongTextField(label=_("Note"), required=False, max_length=MAX_NOTE_LENGTH, help_text=_("How you found out."))
    return {"resolution": forms.ChoiceField(label=_("What happened"), help_text=final, **radio), "note": note}


def resolve_as_answered(request: HttpRequest, call: Call, answers: dict[str, str]) -> Call:
    applied = answers["resolution"] == Call.Resolution.APPLIED
    return interventions.resolve(person_of(request), call.pk, applied, answers["note"])


def cancel_selected(request: HttpRequest) -> HttpResponse:
    actor = request.user.get_username()
    return _run(request, _CANCEL, Call.objects.all(), {}, lambda call, answers: interventions.cancel(call.pk, actor))


def resolve_selected(request: HttpRequest) -> HttpResponse:
    calls = answerable_calls(person_of(request))
    fields = resolution_fields(calls.filter(pk__in=_selected(request)).only("status"))
    return _run(request, _RESOLVE, calls, fields, lambda call, answers: resolve_as_answered(request, call, answers))


def _run(
    request: HttpRequest, action: _Action, allowed: QuerySet[Call], fields: dict[str, forms.Field], act: _Act
) -> HttpResponse:
    """Ask for confirmation, then apply `act` to each selected call and report on each."""
    require(request.user.has_perm(action.permission))
    ids, back = _selected(request), page_url(Call, action.origin)
    if not ids:
        messages.error(request, _("Select at least one call."))
        return redirect(back)
    found = allowed.defer("encrypted_outcome", "encrypted_full_result", "timeline").in_bulk(ids)
    outcomes = recorded_outcomes(list(found))
    rows = [_selected_row(each, found.get(each), outcomes.get(each, [])) for each in ids]
    form = forms.Form(request.POST if "confirmed" in request.POST else None)
    form.fields = fields
    if not form.is_valid():
        return render_page(request, "calls/confirm.html", action.title, action=action, rows=rows, form=form, back=back)
    for row in rows:
        try:
            row["done"] = bool(row["call"] and act(row["call"], form.cleaned_data))
        except Refusal as refusal:
            row |= {"done": False, "refusal": str(refusal)}
    rows.sort(key=lambda row: row["done"])
    done = sum(row["done"] for row in rows)
    return render_page(request, "calls/done.html", action.title, action=action, rows=rows, done=done, back=back)


def shown_params(call: Call) -> str:
    """Return an unfinished call's parameters, redacted and shortened as the history will have them."""
    return shown(history.call_entry(Entry.Kind.CALL, call, call.status, {}).summary.get("params"))


def _selected_row(task_id: str, call: Call | None, entries: list[Entry]) -> dict[str, Any]:
    """Return a call's parameters, and any late outcome, which may have come since the call was selected."""
    recorded = shown(entries[0].summary.get("params")) if entries else ""
    return {
        "id": task_id,
        "call": call,
        "params": shown_params(call) if call and not call.finished else recorded,
        "late": [badge(entry.status) for entry in entries if entry.kind == Entry.Kind.LATE_OUTCOME],
    }


def _selected(request: HttpRequest) -> list[str]:
    ids = list(dict.fromkeys(request.POST.getlist("selected")))
    if len(ids) > MAX_SELECTED or not all(each.isalnum() and len(each) <= 32 for each in ids):
        raise BadRequest(f"Select up to {MAX_SELECTED} calls by their task ids.")
    return ids
