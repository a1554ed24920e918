"""The cost of a call on a small gateway and on a large one, which take turns."""

from collections import defaultdict
from functools import partial
from statistics import median

from benchmarks import orders
from benchmarks.contestants import Entrance
from benchmarks.tables import print_table, verdict
from benchmarks.traffic import closed_loop

TOOL = orders.Tool(0)
WAYS = {"REST": orders.over_rest, "MCP": orders.over_mcp}
MOST = 1.2


def compare(service_port, rigs, options):
    """`rigs` has the small gateway and then the large, each under its column's heading."""
    figures = defaultdict(lambda: defaultdict(list))
    for way, traffic in WAYS.items():
        sides = [(label, Entrance(service_port, rig, traffic)) for label, rig in rigs.items()]
        for _, entrance in sides:
            entrance.measure(TOOL, partial(closed_loop, connections=20, seconds=1))
        for number in range(options.rounds):
            for label, entrance in sides[:: -1 if number % 2 else 1]:
                alone, many = (
                    entrance.measure(TOOL, partial(closed_loop, connections=count, seconds=options.seconds))
                    for count in (1, 20)
                )
                figures[f"{way}, 1 connection: p50"][label].append(alone.run.all_succeeded().percentile_ms(0.5))
                many.run.all_succeeded()
                figures[f"{way}, 20 connections: time a call"][label].append(1000 / many.per_second)
                figures[f"{way}, 20 connections: CPU a call"][label].append(many.cpu_ms)
    rows = []
    for name, by_label in figures.items():
        small, large = (by_label[label] for label in rigs)
        ratio = median(map(float.__truediv__, large, small))
        rows.append(
            (name, f"{median(small):.2f} ms", f"{median(large):.2f} ms", f"{ratio:.2f}", verdict(ratio <= MOST))
        )
    print_table(["Cost of a call", *rigs, "Ratio", f"At most {MOST}"], rows)
