"""The trace page. A GET shows one page of a trace. A POST downloads its report, and is recorded."""

from datetime import UTC
from pathlib import Path
from typing import Any

from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.utils.text import slugify
from django.utils.translation import gettext as _

from audit.history import entries
from audit.history.search.scope import Scope, scope_of
from audit.models import Entry
from reach_base.pages.display import moment, page_url
from reach_base.pages.views import paginate, render_page
from reach_site.console.traces.records import list_trace, read_records
from reach_site.console.traces.waterfall import waterfall
from registry.roles import sees_everything

PAGE_SIZE = 50
# A longer trace is downloaded in parts, each holding whole pages.
REPORT_SIZE = 20 * PAGE_SIZE
MAX_AGENTS_OFFERED = 20

_STYLESHEET = Path(__file__).parents[2] / "static" / "console" / "trace.css"


def trace_page(request: HttpRequest) -> HttpResponse:
    """Show or download a trace. One that the person may not read is a 404, like one that does not exist."""
    if (scope := scope_of(request.user)) is None:
        raise PermissionDenied
    if request.method == "POST":
        # Like every export, the report is the same whoever downloads it.
        with timezone.override(UTC):
            if trace := _trace(request, scope, whole_part=True):
                return _report(request, scope, trace)
    else:
        trace = _trace(request, scope, whole_part=False)
    response = render_page(request, "traces/page.html", _("Trace"), opens_calls=sees_everything(request.user), **trace)
    response.status_code = 404 if request.GET.get("id") and not trace else 200
    return response


def _trace(request: HttpRequest, scope: Scope, whole_part: bool) -> dict[str, Any]:
    if not (trace_id := request.GET.get("id", "").strip()):
        return {}
    listing, agent = list_trace(trace_id, scope), request.GET.get("agent", "")
    if not (items := [item for item in listing.items if not agent or item.agent == agent]):
        return {}
    page = paginate(request, items, PAGE_SIZE)
    part = Paginator(items, REPORT_SIZE).page((page.start_index() - 1) // REPORT_SIZE + 1)
    shown, agents = part if whole_part else page, listing.agents
    return waterfall(read_records(list(shown), scope), scope, [name for name, _count in agents]) | {
        "trace_id": trace_id,
        "agent": agent,
        "searches": (searches := sum(item.is_search for item in items)),
        "call_count": len(items) - searches,
        "agents": agents[:MAX_AGENTS_OFFERED],
        "agent_count": len(agents),
        "page": shown,
        "part": part,
        "read_entries": listing.cut_at,
        "is_limited": scope.services is not None,
        "history": page_url(Entry, "changelist", trace_id=trace_id, view="entries"),
    }


def _report(request: HttpRequest, scope: Scope, trace: dict[str, Any]) -> HttpResponse:
    actor, part = request.user.get_username(), trace["part"]
    made = {"actor": actor, "made_at": moment(timezone.now()), "stylesheet": _STYLESHEET.read_text("utf-8")}
    html = render_to_string("traces/report.html", trace | made)
    detail = {"format": "html", "calls": [part.start_index(), part.end_index()]}
    detail |= {} if scope.services is None else {"services": sorted(scope.services)}
    with transaction.atomic():
        entries.record(Entry.Kind.EXPORT, actor=actor, trace_id=trace["trace_id"], agent=trace["agent"], detail=detail)
    name = f"trace-{slugify(trace['trace_id'])}{f'-part-{part.number}' if part.has_other_pages() else ''}.html"
    return HttpResponse(html, headers={"Content-Disposition": content_disposition_header(True, name)})
