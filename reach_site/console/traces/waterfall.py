"""Lays calls out on one axis, for the page and the report alike."""

from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit.history.search.scope import Scope
from audit.models import Entry
from reach_base.pages.display import error_shown, moment, shown
from reach_site.console.traces.axis import CUT_WIDTH, Axis
from reach_site.console.traces.reading import Record
from reach_site.console.traces.steps import Step, steps_of
from registry.snapshot import current_snapshot
from routing.calls.admin.display import length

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


def _stretch(step: Step, origin: datetime) -> tuple[float, float]:
    return (step.start - origin).total_seconds(), (step.end - origin).total_seconds()


def _cuts(axis: Axis) -> dict[str, Any]:
    """Every lane gets the cuts as its background, so that they cost the page nothing for each step."""
    stops = (
        f"transparent {cut.left:.2f}%, var(--trace-cut) 0 {cut.left + cut.width:.2f}%, transparent 0"
        for cut in axis.cuts
    )
    return {
        "cuts": [
            {
                "place": _place(cut.left, cut.width),
                "length": length(timedelta(seconds=cut.seconds)),
                "has_room": cut.width >= CUT_WIDTH,
            }
            for cut in axis.cuts
        ],
        "cut_time": length(timedelta(seconds=sum(cut.seconds for cut in axis.cuts))),
        "cut_stops": ", ".join(stops),
    }


def _bar(step: Step, axis: Axis, origin: datetime) -> dict[str, Any]:
    left, right = map(axis.place, _stretch(step, origin))
    return {
        "step": step,
        "place": _place(left, right - left),
        "offset": length(step.start - origin),
        "length": "" if step.style == "event" else length(step.length),
    }


def _place(left: float, width: float) -> str:
    return f"left:{left:.2f}%;width:{width:.2f}%"


def _heading(record: Record, steps: list[Step]) -> dict[str, Any]:
    """The entry is signed, so it is preferred to the row."""
    call, entries = record.call, record.entries
    ending = next((entry for entry in entries if entry.kind in _REQUESTS), None)
    known = ending or call or next(iter(entries), None)
    status = ending.status or ending.kind if ending else call.status if call else ""
    return {
        "record": record,
        "about": known,
        "entry": ending,
        "status": status,
        "status_label": status.replace("_", " "),
        "began": steps and moment(steps[0].start),
        "timeline_is_gone": bool(ending and ending.task_id and (call is None or call.timeline_pruned)),
        "parts": _parts(entries, ending),
    }


def _parts(entries: list[Entry], ending: Entry | None) -> list[tuple[Any, str]]:
    recorded = ending.summary | ending.detail if ending else {}
    parts: list[tuple[Any, Any]] = [(label, recorded.get(name)) for name, label in _PARTS.items()]
    late = (entry.summary for entry in entries if entry.kind == Entry.Kind.LATE_OUTCOME)
    parts += [(_("Late outcome"), summary.get("result", summary.get("error"))) for summary in late]
    return [
        (label, error_shown(part) if label is _PARTS["error"] else shown(part))
        for label, part in parts
        if part is not None
    ]
