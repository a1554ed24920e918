"""The live board of unfinished calls."""

from collections import Counter
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db.models import Count
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.middleware.csrf import get_token
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.translation import gettext as _

from audit.history.search.scope import scope_of
from reach_base.pages.display import page_url
from reach_base.pages.views import paginate, render_page, wants_json
from registry.roles import sees_everything
from registry.snapshot import Snapshot, current_snapshot
from routing.calls.admin.bulk import MAX_SELECTED
from routing.calls.admin.display import console_status, length, status_badges, trace_url, with_console_status
from routing.calls.models import Call
from routing.calls.states import UNFINISHED, Status
from routing.calls.timeline import wait_of
from routing.calls.visibility import calls_in, unfinished

_FILTERS = ("status", "service", "agent")


def live_board(request: HttpRequest) -> HttpResponse:
    """Show the board, or give its rows as JSON to the script that keeps it current."""
    context = _board(request)
    if wants_json(request):
        html = render_to_string("calls/live_rows.html", context, request)
        return JsonResponse({"html": html, "token": get_token(request)})
    return render_page(request, "calls/live.html", _("Live calls"), **context)


def _board(request: HttpRequest) -> dict[str, Any]:
    if (scope := scope_of(request.user)) is None:
        raise PermissionDenied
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
