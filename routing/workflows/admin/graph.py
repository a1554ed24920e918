"""A workflow's steps drawn as SVG: the same picture for its definition and for a run."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from django.template.loader import render_to_string
from django.utils.http import urlencode
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from registry.snapshot.flows import Flow, Step
from routing.calls.admin.display import length
from routing.calls.states import Status
from routing.workflows import reports
from routing.workflows.admin.layout import HEIGHT, WIDTH, layout
from routing.workflows.progress import SKIPPED

STATUS_LABELS: dict[str, Any] = dict(Status.choices) | {
    SKIPPED: gettext_lazy("Skipped"),
    reports.PENDING: gettext_lazy("Not started"),
    reports.NOT_RUN: gettext_lazy("Not run"),
    reports.UNDONE: gettext_lazy("Undone"),
    reports.UNDO_FAILED: gettext_lazy("Could not be undone"),
}


def drawn(flow: Flow, trace: Mapping[str, Mapping[str, Any]] | None = None) -> str:
    """`trace` has a run's line for each step."""
    placed = layout(flow.after)
    nodes = [_node(step, *placed.corners[name], trace and trace[name]) for name, step in flow.steps.items()]
    return render_to_string("workflows/graph.html", {"graph": placed, "nodes": nodes, "width": WIDTH, "height": HEIGHT})


def _node(step: Step, x: int, y: int, line: Mapping[str, Any] | None) -> dict[str, Any]:
    notes = list(_progress(line) if line else _features(step))
    return {
        "place": f"translate({x} {y})",
        "id": step.id,
        "name": Truncator(step.id).chars(22),
        "capability": Truncator(step.main.capability).chars(24),
        "notes": Truncator(" · ".join(notes)).chars(32),
        "title": "\n".join([f"{step.id}: {step.main.capability}", *notes]),
        "status": line and line["status"],
        "link": line and f"?{urlencode({'step': step.id})}#step-{step.id}",
        "may_be_left_out": step.optional or step.when is not None,
    }


def _features(step: Step) -> Iterator[str]:
    features = {
        _("if"): step.when,
        _("for each"): step.for_each,
        _("optional"): step.optional,
        _("else %(tool)s") % {"tool": step.alternative and step.alternative.capability}: step.alternative,
        _("undo: %(tool)s") % {"tool": step.main.undo and step.main.undo.capability}: step.main.undo,
    }
    return (text for text, present in features.items() if present)


def _progress(line: Mapping[str, Any]) -> Iterator[str]:
    yield str(STATUS_LABELS[line["status"]])
    if "latency_ms" in line:
        yield length(timedelta(milliseconds=line["latency_ms"]))
    if "items" in line:
        yield _("items: %d") % line["items"]
