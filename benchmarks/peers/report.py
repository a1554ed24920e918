"""The tables: each contestant's figures, the memory, and the ratios beside their targets."""

import itertools
import math
import re
import statistics
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.orders import SqlTool, Tool
from benchmarks.tables import print_table, verdict

NAMES = {
    "direct": "The service itself",
    "rest": "REST",
    "mcp": "MCP",
    "earlier": "The earlier checkout",
    "fastmcp": "FastMCP",
    "toolbox": "MCP Toolbox",
    "contextforge": "ContextForge",
}
OURS = ("rest", "mcp")
AGENT_REACH = "Agent-Reach"


class Row(NamedTuple):
    """One load: the tool that is called, and by how many callers."""

    tool: Tool | SqlTool
    # None for a steady rate of arrivals.
    connections: int | None

    @classmethod
    def parse(cls, text):
        if not (match := re.fullmatch(r"(\d+|sql)x(\d+|steady)(w?)", text)):
            raise ValueError(text)
        delay, connections, write = match.groups()
        tool = SqlTool() if delay == "sql" else Tool(int(delay), "POST" if write else "GET")
        return cls(tool, None if connections == "steady" else int(connections))

    @property
    def is_sql(self):
        return isinstance(self.tool, SqlTool)

    @property
    def is_write(self):
        return not self.is_sql and self.tool.method == "POST"

    @property
    def shows_latency(self):
        """With more callers than one, a call's time is mostly spent waiting behind the others."""
        return self.connections in (1, None)

    def __str__(self):
        calls = "SQL reads" if self.is_sql else f"{self.tool.delay_ms} ms {'writes' if self.is_write else 'reads'}"
        callers = {None: "steady", 1: "1 connection"}.get(self.connections, f"{self.connections} connections")
        return f"{calls}, {callers}"


class Measure(NamedTuple):
    """A line of the last table: a value for each round, and the least or the most that their median should be."""

    name: str
    load: object
    values: list
    least: float | None = None
    most: float | None = None
    digits: int = 2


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
        through, records = name != "direct", name in (*OURS, "earlier")
        failed = sum(len(result.run.failures) for result in rounds)
        yield (
            *(row, NAMES[name]),
            shown(median(results.per_second(row, name)) if row.connections else results.rates[name]),
            shown(median(results.added_ms(row, name)), 1, " ms") if through else "",
            shown(median(map(p50, rounds)), 1, " ms"),
            shown(median(map(p99, rounds)), 1, " ms"),
            shown(median(result.cpu_ms for result in rounds), 2, " ms") if through else "",
            shown(median(1000 * result.backlog_seconds for result in rounds), 0, " ms") if records else "",
            f"{failed:,} of {failed + sum(result.run.successes for result in rounds):,}" if failed else 0,
        )


def print_figures(results, footprints):
    head = ["Load", "Through", "Calls/s", "Added p50", "p50", "p99", "CPU a call", "Backlog", "Failed"]
    print_table(head, _figures(results), labels=2)
    if footprints:
        rows = [
            (label, shown(each.idle_mb, 0, " MB"), f"{each.idle_cpu:.1%}", shown(each.after_mb, 0, " MB"))
            for label, each in footprints.items()
        ]
        print_table(["Server", "Idle memory", "Idle CPU", "Memory after the runs"], rows)


def measures(results, footprints, targets):
    """Every ratio that can be formed from the results. `targets` are those of `parts.Part`."""

    def over(what, figure, row, ours, peer, **target):
        values = list(map(ratio, figure(row, ours), figure(row, peer)))
        return Measure(f"{what}: {NAMES[ours]} over {NAMES[peer].replace('The ', 'the ')}", row, values, **target)

    for peer in ("fastmcp", "earlier", "toolbox", "contextforge"):
        for row, ours in itertools.product(results.rows, OURS):
            if row.shows_latency:
                most = targets.get((peer, "added")) if row.connections else None
                yield over("Added p50", results.added_ms, row, ours, peer, most=most)
            else:
                least = targets.get((peer, "writes" if row.is_write else "reads"))
                yield over("Calls/s", results.per_second, row, ours, peer, least=least)
    for row, name in itertools.product(results.rows, (*OURS, "fastmcp")):
        if not row.connections:
            yield Measure(
                f"p99 over p50: {NAMES[name]}", row, results.tail(row, name), most=targets.get((name, "tail"))
            )
    if (own := footprints.get(AGENT_REACH)) and (other := footprints.get(NAMES["contextforge"])):
        yield Measure("Idle memory over ContextForge's", "", [own.idle_mb / other.idle_mb], most=1)


def _against_target(measure, values):
    value = statistics.median(values)
    figures = [shown(each, measure.digits) for each in (value, min(values), max(values))]
    cells = measure.name, measure.load, figures[0], " to ".join(figures[1:]) if len(values) > 1 else ""
    if measure.least:
        return *cells, f"at least {measure.least:g}", verdict(value >= measure.least)
    if measure.most:
        return *cells, f"at most {measure.most:g}", verdict(value <= measure.most)
    return *cells, "", ""


def print_targets(measures_by_part):
    rows = [
        (part, *_against_target(measure, values))
        for part, found in measures_by_part.items()
        for measure in found
        if (values := [value for value in measure.values if not math.isnan(value)])
    ]
    print_table(["Part", "Measure", "Load", "Median", "Range", "Target", "Verdict"], rows, labels=3)
