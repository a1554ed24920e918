"""The trace page, with calls as bars on one time axis. A POST downloads it as a report, and is recorded."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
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
from django.utils.translation import gettext_lazy

from audit.history import entries
from audit.history.search.scope import Scope, scope_of
from audit.models import Entry
from reach_base.pages.display import error_shown, moment, page_url, shown
from reach_base.pages.views import paginate, render_page
from reach_site.console.traces.records import Record, Step, list_trace, read_records, steps_of
from registry.roles import sees_everything
from registry.snapshot import current_snapshot
from routing.calls.admin.display import length

PAGE_SIZE = 50
# A longer trace is downloaded in parts, each holding whole pages.
REPORT_SIZE = 20 * PAGE_SIZE
MAX_AGENTS_OFFERED = 20

_STYLESHEET = Path(__file__).parents[2] / "static" / "console" / "trace.css"

# An idle stretch is cut if it is this many times as long as the average stretch of work, and long enough to notice.
CUT_RATIO = 5
MIN_CUT_SECONDS = 0.25
# In percent of the width: enough for a cut's label, and the most that all cuts may take together.
CUT_WIDTH = 14
ALL_CUTS_WIDTH = 42

Stretch = tuple[float, float]
# As many as the stylesheet has.
AGENT_COLOURS = 6

_REQUESTS = (Entry.Kind.CALL, Entry.Kind.REFUSAL, Entry.Kind.DRY_RUN, Entry.Kind.SEARCH)
_PARTS = {
    "purpose": gettext_lazy("Purpose"),
    "query": gettext_lazy("Request"),
    "strategy": gettext_lazy("Strategy"),
    "candidates": gettext_lazy("Candidates"),
    "params": gettext_lazy("Parameters"),
    "result": gettext_lazy("Result"),
    "error": gettext_lazy("Error"),
    "held_because": gettext_lazy("Held because"),
    "reasons": gettext_lazy("Reasons"),
    "risk_score": gettext_lazy("Risk score"),
}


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
    (every, cut_at), agent = list_trace(trace_id, scope), request.GET.get("agent", "")
    if not (items := [item for item in every if not agent or item.agent == agent]):
        return {}
    page = paginate(request, items, PAGE_SIZE)
    part = Paginator(items, REPORT_SIZE).page((page.start_index() - 1) // REPORT_SIZE + 1)
    shown, agents = part if whole_part else page, list(Counter(item.agent for item in every).items())
    return waterfall(read_records(list(shown), scope), scope, [name for name, _count in agents]) | {
        "trace_id": trace_id,
        "agent": agent,
        "searches": (searches := sum(item.is_search for item in items)),
        "call_count": len(items) - searches,
        "agents": agents[:MAX_AGENTS_OFFERED],
        "agent_count": len(agents),
        "page": shown,
        "part": part,
        "read_entries": cut_at,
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


@dataclass(frozen=True)
class Cut:
    left: float
    width: float
    seconds: float


class Axis:
    """Maps seconds to percent of the width, cutting long idle stretches short.

    So a 20 ms attempt stays visible beside a ten-minute approval. Everything that is not cut shares one scale.
    """

    def __init__(self, whole: Stretch, work: Iterable[Stretch]) -> None:
        busy = _merged(work)
        lengths = [end - start for start, end in busy if end > start]
        longest_idle = max(MIN_CUT_SECONDS, CUT_RATIO * sum(lengths) / max(1, len(lengths)))
        self._times = [whole[0], *(time for stretch in busy for time in stretch), whole[1]]
        # Idle and busy stretches alternate, starting with an idle one.
        stretches = [end - start for start, end in pairwise(self._times)]
        cut = {index for index in range(0, len(stretches), 2) if stretches[index] > longest_idle}
        to_scale = sum(seconds for index, seconds in enumerate(stretches) if index not in cut)
        cuts_width = min(CUT_WIDTH * len(cut), ALL_CUTS_WIDTH) if to_scale else 100
        scale = (100 - cuts_width) / to_scale if to_scale else 0
        self._places = [0.0]
        self.cuts: list[Cut] = []
        for index, seconds in enumerate(stretches):
            width = cuts_width / len(cut) if index in cut else seconds * scale
            if index in cut:
                self.cuts.append(Cut(self._places[-1], width, seconds))
            self._places.append(self._places[-1] + width)

    def place(self, time: float) -> float:
        after = bisect_right(self._times, time)
        if after == len(self._times):
            return self._places[-1]
        (start, end), (left, right) = self._times[after - 1 : after + 1], self._places[after - 1 : after + 1]
        return left + (right - left) * (time - start) / (end - start)


def _merged(stretches: Iterable[Stretch]) -> list[Stretch]:
    merged: list[Stretch] = []
    for start, end in sorted(stretches):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def waterfall(records: list[Record], scope: Scope, agents: list[str]) -> dict[str, Any]:
    snapshot = current_snapshot()
    calls = [(record, steps_of(record, scope, snapshot)) for record in records]
    every = [step for _record, steps in calls for step in steps]
    origin = min((step.start for step in every), default=timezone.now())
    whole = max((step.end for step in every), default=origin) - origin
    work = [_stretch(step, origin) for step in every if step.style in ("work", "event")]
    axis = Axis((0, whole.total_seconds()), work)
    colours = {agent: index % AGENT_COLOURS for index, agent in enumerate(agents)}
    return {
        "began": every and moment(origin),
        "whole": length(whole),
        "calls": [
            _heading(record, steps)
            | {"colour": colours[record.item.agent], "steps": [_bar(step, axis, origin) for step in steps]}
            for record, steps in calls
        ],
        **_cuts(axis),
    }


def _stretch(step: Step, origin: datetime) -> Stretch:
    return (step.start - origin).total_seconds(), (step.end - origin).total_seconds()


def _cuts(axis: Axis) -> dict[str, Any]:
    """Return the axis's cuts. They are one background for all rows, so that they add no markup to each step."""
    cuts, stops = [], []
    for cut in axis.cuts:
        place, took = _place(cut.left, cut.width), length(timedelta(seconds=cut.seconds))
        cuts.append({"place": place, "length": took, "fits_label": cut.width >= CUT_WIDTH})
        stops.append(f"transparent {cut.left:.2f}%, var(--trace-cut) 0 {cut.left + cut.width:.2f}%, transparent 0")
    cut_time = length(timedelta(seconds=sum(cut.seconds for cut in axis.cuts)))
    return {"cuts": cuts, "cut_time": cut_time, "cut_stops": ", ".join(stops)}


def _bar(step: Step, axis: Axis, origin: datetime) -> dict[str, Any]:
    left, right = map(axis.place, _stretch(step, origin))
    took = "" if step.style == "event" else length(step.length)
    return {"step": step, "place": _place(left, right - left), "offset": length(step.start - origin), "length": took}


def _place(left: float, width: float) -> str:
    return f"left:{left:.2f}%;width:{width:.2f}%"


def _heading(record: Record, steps: list[Step]) -> dict[str, Any]:
    """Return a call's heading, from its signed history entry if it has one and otherwise from its row."""
    call, entries = record.call, record.entries
    outcome = next((entry for entry in entries if entry.kind in _REQUESTS), None)
    known = outcome or call or next(iter(entries), None)
    status = outcome.status or outcome.kind if outcome else call.status if call else ""
    return {
        "record": record,
        "about": known,
        "entry": outcome,
        "status": status,
        "status_label": status.replace("_", " "),
        "began": steps and moment(steps[0].start),
        "timeline_is_gone": bool(outcome and outcome.task_id and (call is None or call.timeline_pruned)),
        "parts": _parts(entries, outcome),
    }


def _parts(entries: list[Entry], outcome: Entry | None) -> list[tuple[Any, str]]:
    recorded = outcome.summary | outcome.detail if outcome else {}
    parts: list[tuple[Any, Any]] = [(label, recorded.get(name)) for name, label in _PARTS.items()]
    late = (entry.summary for entry in entries if entry.kind == Entry.Kind.LATE_OUTCOME)
    parts += [(_("Late outcome"), summary.get("result", summary.get("error"))) for summary in late]
    present = ((label, part) for label, part in parts if part is not None)
    return [(label, error_shown(part) if label is _PARTS["error"] else shown(part)) for label, part in present]
