"""The tables: each contestant's figures, the memory, and the ratios beside their targets."""

import math
import statistics
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.tables import print_table, verdict

NAMES = {
    "direct": "The service itself",
    "rest": "Agent-Reach, REST",
    "mcp": "Agent-Reach, MCP",
    "fastmcp": "FastMCP",
    "contextforge": "ContextForge",
}
AGENT_REACH, WITHOUT_ENCODER = "Agent-Reach", "Agent-Reach without its search model"


class Row(NamedTuple):
    delay_ms: int
    # None for a steady rate of arrivals.
    connections: int | None

    @classmethod
    def parse(cls, text):
        delay, connections = text.split("x")
        return cls(int(delay), None if connections == "steady" else int(connections))

    def __str__(self):
        return f"{self.delay_ms}x{self.connections or 'steady'}"


@dataclass
class Footprint:
    idle_mb: float
    idle_cpu: float
    after_mb: float = math.nan


def p50(result):
    return result.run.percentile_ms(0.5)


def p99(result):
    return result.run.percentile_ms(0.99)


def ratio(one, other):
    return one / other if other else math.nan


def median(values):
    """Of the rounds that have a figure: one in which no call succeeded has no latency."""
    return statistics.median([value for value in values if not math.isnan(value)] or [math.nan])


def shown(value, digits=0, unit=""):
    return "" if math.isnan(value) else f"{value:,.{digits}f}{unit}"


class Results:
    """Each method gives one figure a round, so that a ratio is between runs that were made seconds apart."""

    def __init__(self, rounds, rates):
        self.rounds, self.rates = dict(rounds), rates
        self.rows = list(dict.fromkeys(row for row, _ in rounds))

    def each(self, row, name, figure):
        return [figure(result) for result in self.rounds.get((row, name), ())]

    def per_second(self, row, name):
        return self.each(row, name, lambda result: result.per_second)

    def added_ms(self, row, name):
        return list(map(float.__sub__, self.each(row, name, p50), self.each(row, "direct", p50)))

    def tail(self, row, name):
        return self.each(row, name, lambda result: p99(result) / p50(result))


def _figures(results):
    for (row, name), rounds in results.rounds.items():
        through, ours = name != "direct", name in ("rest", "mcp")
        failed = sum(len(result.run.failures) for result in rounds)
        yield (
            *(f"{row.delay_ms} ms", row.connections or "steady", NAMES[name]),
            shown(median(results.per_second(row, name)) if row.connections else results.rates[name]),
            shown(median(results.added_ms(row, name)), 1, " ms") if through else "",
            shown(median(map(p50, rounds)), 1, " ms"),
            shown(median(map(p99, rounds)), 1, " ms"),
            shown(median(results.tail(row, name)), 1) if through else "",
            shown(median(result.cpu_ms for result in rounds), 2, " ms") if through else "",
            shown(median(1000 * result.backlog_seconds for result in rounds), 0, " ms") if ours else "",
            f"{failed:,} of {failed + sum(result.run.successes for result in rounds):,}" if failed else 0,
        )


def _ratios(results, footprints):
    """Each is its name, its row, its value in each round, and the least or the most that it should be."""
    speed, added = results.per_second, results.added_ms
    closed = [row for row in results.rows if row.connections]
    for row in closed:
        yield "Calls/s: REST over FastMCP", row, map(ratio, speed(row, "rest"), speed(row, "fastmcp")), 1, None
    for row in closed:
        if row.connections > 1:
            values = map(ratio, speed(row, "mcp"), speed(row, "contextforge"))
            yield "Calls/s: MCP over ContextForge", row, values, 7, None
    for row in results.rows:
        # With more callers than one, what is added is mostly time in line.
        if row.connections in (1, None):
            values = map(ratio, added(row, "mcp"), added(row, "contextforge"))
            yield "Added p50: MCP over ContextForge", row, values, None, 0.25
    for name in ("rest", "mcp"):
        for row in results.rows:
            if not row.connections:
                yield f"p99 over p50: {name.upper()}", row, results.tail(row, name), None, 3
    for label in (AGENT_REACH, WITHOUT_ENCODER):
        if label in footprints and (peer := footprints.get(NAMES["contextforge"])):
            yield f"Idle memory: {label} over ContextForge", None, [footprints[label].idle_mb / peer.idle_mb], None, 1


def _targets(results, footprints):
    for name, row, values, least, most in _ratios(results, footprints):
        if values := [value for value in values if not math.isnan(value)]:
            value = statistics.median(values)
            yield (
                name,
                *((f"{row.delay_ms} ms", row.connections or "steady") if row else ("", "")),
                f"{value:.2f}",
                f"{min(values):.2f} to {max(values):.2f}" if len(values) > 1 else "",
                f"at least {least}" if least else f"at most {most}",
                verdict(value >= least if least else value <= most),
            )


def print_all(results, footprints):
    head = ["Service", "Connections", "Through", "Calls/s", "Added p50", "p50", "p99", "p99/p50", "CPU a call"]
    print_table([*head, "Backlog", "Failed"], _figures(results), labels=3)
    if footprints:
        rows = [
            (label, shown(each.idle_mb, 0, " MB"), f"{each.idle_cpu:.1%}", shown(each.after_mb, 0, " MB"))
            for label, each in footprints.items()
        ]
        print_table(["Server", "Idle memory", "Idle CPU", "Memory after the runs"], rows)
    head = ["Ratio", "Service", "Connections", "Median", "Range", "Target", "Verdict"]
    print_table(head, _targets(results, footprints), labels=3)
