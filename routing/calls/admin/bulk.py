"""Cancelling or resolving several calls. Each is recorded by itself, and one that is too late stops no other."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import BadRequest
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminRadioSelectWidget

from audit.models import Entry
from reach_base.pages.display import badge, page_url, shown
from reach_base.pages.forms import LongTextField
from reach_base.pages.views import render_page, require
from registry.admin.base import person_of
from routing.calls import history, interventions
from routing.calls.admin.display import resolution_choices
from routing.calls.admin.unresolved import recorded_outcomes
from routing.calls.errors import Refusal
from routing.calls.models import Call
from routing.calls.visibility import answerable_calls

# One page of the live board.
MAX_SELECTED = 100
# A longer note would be shortened in the history, which is the only place that keeps it.
MAX_NOTE_LENGTH = 500
CANCELLING = _("The agent is told that the call was cancelled. A write that has been sent cannot be stopped.")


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
    return {
        "resolution": forms.ChoiceField(
            label=_("What happened"),
            choices=resolution_choices(calls),
            widget=UnfoldAdminRadioSelectWidget,
            help_text=_("This is recorded once and cannot be changed."),
        ),
        "note": LongTextField(
            label=_("Note"), required=False, max_length=MAX_NOTE_LENGTH, help_text=_("How you found out.")
        ),
    }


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
    request: HttpRequest,
    action: _Action,
    allowed: QuerySet[Call],
    fields: dict[str, forms.Field],
    act: Callable[[Call, dict[str, str]], Call],
) -> HttpResponse:
    """Ask for confirmation, then apply `act` to each selected call and report on each."""
    require(request.user.has_perm(action.permission))
    ids, back = _selected(request), page_url(Call, action.origin)
    if not ids:
        messages.error(request, _("Select at least one call."))
        return redirect(back)
    found = allowed.defer("encrypted_outcome", "encrypted_full_result", "timeline").in_bulk(ids)
    outcomes = recorded_outcomes(list(found))
    rows = [
        {"id": each, "call": found.get(each), **_call_details(found.get(each), outcomes.get(each, []))} for each in ids
    ]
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


def _call_details(call: Call | None, entries: list[Entry]) -> dict[str, Any]:
    """Return a call's parameters, and any late outcome, which may have come since the call was selected."""
    recorded = shown(entries[0].summary.get("params")) if entries else ""
    return {
        "params": shown_params(call) if call and not call.finished else recorded,
        "late": [badge(entry.status) for entry in entries if entry.kind == Entry.Kind.LATE_OUTCOME],
    }


def _selected(request: HttpRequest) -> list[str]:
    ids = list(dict.fromkeys(request.POST.getlist("selected")))
    if len(ids) > MAX_SELECTED or not all(each.isalnum() and len(each) <= 32 for each in ids):
        raise BadRequest(f"Select up to {MAX_SELECTED} calls by their task ids.")
    return ids
