"""Places a graph's nodes in rows, top to bottom, so that no line passes behind a node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise

WIDTH, HEIGHT = 200, 70
GAP, ROW_GAP, MARGIN = 20, 40, 4


@dataclass(eq=False)
class _Place:
    """For a node, or without a name for a line that passes through the row."""

    name: str
    row: int
    above: list["_Place"]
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
    """`after` gives each node those that come before it. A line that others imply is left out."""
    nodes: dict[str, _Place] = {}
    ancestors: dict[str, set[str]] = {}
    chains = []
    for name in TopologicalSorter(after).static_order():
        implied = set().union(*(ancestors[other] for other in after[name]))
        ancestors[name] = implied | set(after[name])
        direct = [nodes[other] for other in after[name] if other not in implied]
        node = nodes[name] = _Place(name, max((each.row + 1 for each in direct), default=0), [])
        for start in direct:
            chain = [start]
            for row in range(start.row + 1, node.row):
                chain.append(_Place("", row, [chain[-1]]))
            node.above.append(chain[-1])
            chains.append([*chain, node])
    rows: dict[int, list[_Place]] = {}
    for place in [*map(nodes.__getitem__, after), *(place for chain in chains for place in chain[1:-1])]:
        rows.setdefault(place.row, []).append(place)
    width = max(map(_width_of, rows.values())) + 2 * MARGIN
    for _, places in sorted(rows.items()):
        _spread(places, width)
    corners = {name: (nodes[name].x - WIDTH // 2, nodes[name].top) for name in after}
    return Layout(width, 2 * MARGIN + len(rows) * (HEIGHT + ROW_GAP) - ROW_GAP, corners, list(map(_path, chains)))


def _width_of(places: list[_Place]) -> int:
    return sum(place.width + GAP for place in places) - GAP


def _spread(places: list[_Place], width: int) -> None:
    """Each as near as may be under those that it follows, which keeps lines from crossing."""
    left = (width - _width_of(places)) // 2
    for place in sorted(places, key=lambda place: sum(each.x for each in place.above) / max(len(place.above), 1)):
        place.x = left + place.width // 2
        left += place.width + GAP


def _path(chain: list[_Place]) -> str:
    parts = [f"M{chain[0].x} {chain[0].top + HEIGHT}"]
    for upper, lower in pairwise(chain):
        bend = lower.top - ROW_GAP // 2
        parts.append(f"C{upper.x} {bend} {lower.x} {bend - 6} {lower.x} {lower.top - 6}")
        parts.append(f"V{lower.top if lower.name else lower.top + HEIGHT}")
    return "".join(parts)
