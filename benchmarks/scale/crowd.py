"""A thousand calls at the same moment to a slow service whose limits have been raised."""

from functools import partial

from benchmarks import orders, processes
from benchmarks.contestants import Entrance
from benchmarks.rig import new_rig
from benchmarks.tables import print_table, progress
from benchmarks.traffic import closed_loop

TOOLS = {"reads": orders.Tool(2000), "writes": orders.Tool(2000, "POST")}
WAYS = {"REST": orders.over_rest, "MCP": orders.over_mcp}


def rows(cluster, options):
    with new_rig(cluster, options.encoder) as rig:
        port, _ = rig.start_service()
        rig.gateway.apply(orders.manifest(port, TOOLS.values(), limits={"running": options.crowd}))
        rig.start()
        at_once = partial(closed_loop, connections=options.crowd, seconds=0)
        for way, traffic in WAYS.items():
            for kind, tool in TOOLS.items():
                result = Entrance(port, rig, traffic).measure(tool, at_once)
                run = result.run
                if run.failures:
                    progress(f"The first failure: {run.failures[0]}")
                yield (
                    *("Cluster" if cluster else "Embedded", f"{way} {kind}", f"{run.successes:,} of {options.crowd:,}"),
                    *(f"{run.percentile_ms(share) / 1000:.1f} s" for share in (0.5, 1)),
                    f"{result.cpu_ms:.1f} ms",
                    f"{processes.memory_mb(rig.pids):.0f} MB",
                )


def run(options):
    found = [row for cluster in ([True] if options.cluster else [False, True]) for row in rows(cluster, options)]
    print_table(
        ["Store", "Calls to a 2 s service", "Succeeded", "p50", "Longest", "CPU a call", "Memory after"],
        found,
        labels=2,
    )
