"""A thousand calls at the same moment to a slow service whose limits have been raised."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks import orders, processes
from benchmarks.contestants import Entrance
from benchmarks.peers.report import Measure
from benchmarks.rig import new_rig
from benchmarks.tables import print_table, progress
from benchmarks.traffic import PATIENCE_SECONDS, closed_loop

TOOLS = {"reads": orders.Tool(2000), "writes": orders.Tool(2000, "POST")}
WARM_UP = orders.Tool(0)
WAYS = {"REST": orders.over_rest, "MCP": orders.over_mcp}
LONGEST_SECONDS = 3
# Far fewer than one for each of the thousand callers.
MOST_THREADS = 100
SAMPLE_SECONDS = 0.25


def with_most_threads(pids, action):
    """What the action returns, and the most threads that these processes were seen to have meanwhile."""
    done = threading.Event()

    def watch():
        most = processes.threads(pids)
        while not done.wait(SAMPLE_SECONDS):
            most = max(most, processes.threads(pids))
        return most

    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(watch)
        try:
            result = action()
        finally:
            done.set()
    return result, watching.result()


def run(options):
    """Print the figures, and return the longest calls and the most threads."""
    rows, longest, threads = [], {}, []
    with new_rig(options.crowd_cluster, options.encoder) as rig:
        port, _ = rig.start_service()
        rig.gateway.apply(orders.manifest(port, [*TOOLS.values(), WARM_UP], limits={"running": options.crowd}))
        rig.start()
        at_once = partial(closed_loop, connections=options.crowd, seconds=0)
        for way, traffic in WAYS.items():
            entrance = Entrance(port, rig, traffic)
            entrance.measure(WARM_UP, partial(closed_loop, connections=2, seconds=0))
            for kind, tool in TOOLS.items():
                result, most = with_most_threads(rig.pids, partial(entrance.measure, tool, at_once))
                calls, load = result.run, f"{way} {kind}"
                if calls.failures:
                    progress(f"The first failure: {calls.failures[0]}")
                # A call that failed must not count as a quick one.
                longest[load] = PATIENCE_SECONDS if calls.failures else calls.percentile_ms(1) / 1000
                threads.append(most)
                times = (f"{calls.percentile_ms(share) / 1000:.2f} s" for share in (0.5, 1))
                costs = most, f"{result.cpu_ms:.1f} ms", f"{processes.memory_mb(rig.pids):.0f} MB"
                rows.append((load, f"{calls.successes:,} of {options.crowd:,}", *times, *costs))
    print(f"\n## {options.crowd:,} calls at once, {'in a cluster' if options.crowd_cluster else 'embedded'}")
    print_table(["To a 2 s service", "Succeeded", "p50", "Longest", "Most threads", "CPU a call", "Memory after"], rows)
    return [
        *(Measure("Longest call, in seconds", load, [each], most=LONGEST_SECONDS) for load, each in longest.items()),
        Measure("Most threads", "All four", [max(threads)], most=MOST_THREADS, digits=0),
    ]
