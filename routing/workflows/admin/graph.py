"""Draws a workflow's steps as SVG: the same picture for its definition and for a run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from graphlib import TopologicalSorter
from itertools import pairwise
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
from routing.workflows.progress import SKIPPED

STATUS_LABELS: dict[str, Any] = dict(Status.choices) | {
    SKIPPED: gettext_lazy("Skipped"),
    reports.PENDING: gettext_lazy("Not started"),
    reports.NOT_RUN: gettext_lazy("Not run"),
    reports.UNDONE: gettext_lazy("Undone"),
    reports.UNDO_FAILED: gettext_lazy("Could not be undone"),
}
WIDTH, HEIGHT = 200, 70
GAP, ROW_GAP, MARGIN = 20, 40, 4


def draw(flow: Flow, trace: Mapping[str, Mapping[str, Any]] | None = None) -> str:
    """The steps as SVG. For a run, `trace` has its line for each step."""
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


@dataclass(eq=False)
class _Cell:
    """A node's position in its row. One without a name is for a line that passes through the row."""

    name: str
    row: int
    above: list["_Cell"]
    x: int = 0

    @property
    def width(self) -> int:
        return WIDTH if self.name else 0

    @property
    def top(self) -> int:
        return MARGIN + self.row * (HEIGHT + ROW_GAP)


@dataclass(frozen=True)
class Layout:
    width: int
    height: int
    # Each node's top left corner.
    corners: dict[str, tuple[int, int]]
    # SVG paths.
    lines: list[str]


def layout(after: Mapping[str, Sequence[str]]) -> Layout:
    """Arrange nodes in rows, top to bottom, so that no line passes behind a node.

    `after` gives each node those that come before it. A line that others imply is left out.
    """
    nodes: dict[str, _Cell] = {}
    ancestors: dict[str, set[str]] = {}
    chains = []
    for name in TopologicalSorter(after).static_order():
        implied = set().union(*(ancestors[other] for other in after[name]))
        ancestors[name] = implied | set(after[name])
        direct = [nodes[other] for other in after[name] if other not in implied]
        node = nodes[name] = _Cell(name, max((each.row + 1 for each in direct), default=0), [])
        for start in direct:
            chain = [start]
            for row in range(start.row + 1, node.row):
                chain.append(_Cell("", row, [chain[-1]]))
            node.above.append(chain[-1])
            chains.append([*chain, node])
    rows: dict[int, list[_Cell]] = {}
    for cell in [*map(nodes.__getitem__, after), *(cell for chain in chains for cell in chain[1:-1])]:
        rows.setdefault(cell.row, []).append(cell)
    width = max(map(_width_of, rows.values())) + 2 * MARGIN
    for row in sorted(rows):
        _spread(rows[row], width)
    corners = {name: (nodes[name].x - WIDTH // 2, nodes[name].top) for name in after}
    return Layout(width, 2 * MARGIN + len(rows) * (HEIGHT + ROW_GAP) - ROW_GAP, corners, list(map(_path, chains)))


def _width_of(cells: list[_Cell]) -> int:
    return sum(cell.width + GAP for cell in cells) - GAP


def _spread(cells: list[_Cell], width: int) -> None:
    """Put each cell of a row as near as may be under those that it follows, which keeps lines from crossing."""
    left = (width - _width_of(cells)) // 2
    for cell in sorted(cells, key=lambda cell: sum(each.x for each in cell.above) / max(len(cell.above), 1)):
        cell.x = left + cell.width // 2
        left += cell.width + GAP


def _path(chain: list[_Cell]) -> str:
    parts = [f"M{chain[0].x} {chain[0].top + HEIGHT}"]
    for upper, lower in pairwise(chain):
        bend = lower.top - ROW_GAP // 2
        parts.append(f"C{upper.x} {bend} {lower.x} {bend - 6} {lower.x} {lower.top - 6}")
        parts.append(f"V{lower.top if lower.name else lower.top + HEIGHT}")
    return "".join(parts)
