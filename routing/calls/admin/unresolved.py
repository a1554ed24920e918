"""The queue of calls that are unknown or left effects, with what a person needs to find each one in its service."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _

from audit.history import lookup
from audit.models import Entry
from reach_base.pages.base import Line
from reach_base.pages.display import badge, lines, moment, page_url, shown, side_by_side
from reach_base.pages.views import paginate, render_page, require
from registry.admin.base import person_of
from routing.calls.admin.display import length, trace_url
from routing.calls.models import Call
from routing.calls.request import trace_headers
from routing.calls.states import Status
from routing.calls.visibility import answerable_calls, unresolved, visible_calls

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
    return render_page(
        request, "calls/unknown.html", _("Unresolved calls"), page=page, cards=cards, may_resolve=bool(theirs)
    )


def recorded_outcomes(task_ids: list[str]) -> dict[str, list[Entry]]:
    """Return each call's entry and late outcomes, without any that fail their check, as someone will act on them."""
    found: dict[str, list[Entry]] = {task_id: [] for task_id in task_ids}
    entries = Entry.objects.filter(task_id__in=task_ids, kind__in=(Entry.Kind.CALL, Entry.Kind.LATE_OUTCOME))
    for entry in lookup.checked(entries.order_by("pk")):
        if entry.verified:
            found[entry.task_id].append(entry)
    return found


def effects_notice(call: Call) -> str:
    what = (
        _("This run failed, and some of its steps were carried out and not undone.")
        if call.is_run
        else _("The service carried this write out, but its reply could not be used.")
    )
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
