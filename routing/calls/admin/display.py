"""Badges, durations and links that the pages about calls share."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from approvals.cards import Outcome
from audit.admin.search_page import mark_of
from audit.history import lookup
from audit.history.search.scope import scope_of
from audit.models import Entry
from reach_base.pages.display import badge, page_url, side_by_side
from registry.snapshot.flows import WORKFLOW
from routing.calls.models import STATUS_WHILE_DEFERRED, Call
from routing.calls.states import Status


def console_status(call: Call) -> Status:
    """Return the status to show. A workflow run's row stays queued while it is under way, which would mislead."""
    return Status(call.shown_status if call.is_run else call.status)


def with_console_status(calls: QuerySet[Call], status: str) -> QuerySet[Call]:
    """Narrow the calls to those for which `console_status` gives this status."""
    runs = Q(service=WORKFLOW, status=Status.QUEUED)
    waits = [wait for wait, shown in STATUS_WHILE_DEFERRED.items() if shown == status]
    as_stored = Q(status=status) & ~(runs & Q(waits_for__in=list(STATUS_WHILE_DEFERRED)))
    return calls.filter(as_stored | (runs & Q(waits_for__in=waits)))


def status_badges(call: Call) -> str:
    shown = console_status(call)
    status = badge(shown.value, shown.label)
    if not call.resolution:
        return status
    return side_by_side(status, badge(call.resolution, resolution_choices([call])[call.resolution]))


def resolution_choices(calls: Iterable[Call]) -> dict[str, Any]:
    """Word the two resolutions: whether an unknown call happened, or whether a failed call's effects stay."""
    unknown = {call.status == Status.UNKNOWN for call in calls}
    applied, not_applied = Call.Resolution.APPLIED.value, Call.Resolution.NOT_APPLIED.value
    if unknown == {False}:
        return {applied: _("The change stays"), not_applied: _("It has been undone")}
    if unknown == {True, False}:
        return {applied: _("It happened, and stays"), not_applied: _("It did not happen, or has been undone")}
    return dict(Call.Resolution.choices)


def length(time: timedelta) -> str:
    """Return a duration in its two largest units."""
    ms = max(0, round(time / timedelta(milliseconds=1)))
    if ms < 1000:
        return _("%d ms") % ms
    if ms < 60_000:
        return _("%.1f s") % (ms / 1000)
    minutes, seconds = divmod(ms // 1000, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return _("%(days)d d %(hours)d h") % {"days": days, "hours": hours}
    if hours:
        return _("%(hours)d h %(minutes)d min") % {"hours": hours, "minutes": minutes}
    return _("%(minutes)d min %(seconds)d s") % {"minutes": minutes, "seconds": seconds}


def trace_url(request: HttpRequest, trace_id: str) -> str:
    """Return a trace's address, or nothing for someone who may not read the history."""
    return f"{reverse('trace')}?{urlencode({'id': trace_id})}" if scope_of(request.user) else ""


def tabs(request: HttpRequest) -> list[tuple[str, str]]:
    """Return the label and address of each list of calls that the person may open."""
    sees_rows = request.user.has_perm("calls.view_call")
    views = [
        (_("All"), "changelist", sees_rows),
        (_("Live"), "live", scope_of(request.user) is not None),
        (_("Unresolved"), "unknown", sees_rows),
    ]
    return [(label, page_url(Call, name)) for label, name, offered in views if offered]


def call_outcomes(task_ids: list[str]) -> dict[str, Outcome]:
    """Return each call's status and any error for the approval pages, which never show a result."""
    calls = list(Call.objects.filter(pk__in=task_ids).only("status", "resolution"))
    errors = {task_id: _error(entry) for task_id, entry in lookup.outcomes_of(task_ids).items() if entry.code}
    return {row.pk: Outcome(side_by_side(status_badges(row), errors.get(row.pk, "")), row.finished) for row in calls}


def _error(entry: Entry) -> str:
    return mark_of(entry) or entry.summary.get("error", {}).get("message", entry.code)
