"""Draws the calls of a trace as bars on one time axis, for both the page and the report."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit.history.search.scope import Scope
from audit.models import Entry
from reach_base.pages.display import error_shown, moment, shown
from reach_site.console.traces.records import Record
from reach_site.console.traces.steps import Step, steps_of
from registry.snapshot import current_snapshot
from routing.calls.admin.display import length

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


def _stretch(step: Step, origin: datetime) -> tuple[float, float]:
    return (step.start - origin).total_seconds(), (step.end - origin).total_seconds()


def _cuts(axis: Axis) -> dict[str, Any]:
    """Return the axis's cuts. They are one background for all rows, so that they add no markup to each step."""
    stops = (
        f"transparent {cut.left:.2f}%, var(--trace-cut) 0 {cut.left + cut.width:.2f}%, transparent 0"
        for cut in axis.cuts
    )
    return {
        "cuts": [
            {
                "place": _place(cut.left, cut.width),
                "length": length(timedelta(seconds=cut.seconds)),
                "fits_label": cut.width >= CUT_WIDTH,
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
    return [
        (label, error_shown(part) if label is _PARTS["error"] else shown(part))
        for label, part in parts
        if part is not None
    ]
