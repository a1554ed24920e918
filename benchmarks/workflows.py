"""What steps cost: ten in parallel against one, and chains of 10 to 100.

python -m benchmarks.workflows [--runs 15] [--cluster]
"""

import argparse
import statistics
import time

from benchmarks.rig import running_rig
from benchmarks.tables import print_machine
from tests.support.api import Api

SLOW_MS = 200
LENGTHS = (10, 25, 50, 75, 100)


def parallel(count):
    return [{"id": f"s{number}", "capability": "slow"} for number in range(count)]


def chain(length):
    """Each step is fed by the one before it."""
    params = [{"order_id": "A1"}, *({"order_id": f"${{s{number}.order_id}}"} for number in range(length - 1))]
    return [{"id": f"s{number}", "capability": "quick", "params": each} for number, each in enumerate(params)]


def manifest(port):
    schema = {"type": "object", "properties": {"order_id": {"type": "string"}}}
    flows = {f"parallel_{count}": parallel(count) for count in (1, 10)} | {f"chain_{n}": chain(n) for n in LENGTHS}
    return {
        "services": [{"name": "shop", "adapter": "http", "config": {"base_url": f"http://127.0.0.1:{port}"}}],
        "capabilities": [
            {"name": name, "input_schema": schema, "endpoint_config": {"service": "shop", "path": f"/{delay}/order"}}
            for name, delay in (("slow", SLOW_MS), ("quick", 0))
        ],
        "workflows": [{"name": name, "steps": steps} for name, steps in flows.items()],
    }


def median_ms(api, name, runs):
    """As the caller sees it, after one run to warm up."""
    times = []
    for _ in range(runs + 1):
        started = time.perf_counter()
        reply = api.call(name)
        times.append((time.perf_counter() - started) * 1000)
        assert reply["status"] == "success", reply
    return statistics.median(times[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15, help="for each row")
    parser.add_argument("--cluster", action="store_true", help="PostgreSQL and Redis instead of the embedded store")
    options = parser.parse_args()
    print_machine()
    print()
    with running_rig(options.cluster) as rig:
        rig.gateway.apply(manifest(rig.start_service()[0]))
        api = Api(rig.gateway.url, rig.key)
        plain, one, ten = (median_ms(api, name, options.runs) for name in ("slow", "parallel_1", "parallel_10"))
        print(f"| {SLOW_MS} ms each | Median | Times one step |\n|---|--:|--:|")
        for label, ms in (("A plain call", plain), ("One step", one), ("Ten steps in parallel", ten)):
            print(f"| {label} | {ms:.0f} ms | {ms / one:.2f} |", flush=True)
        print("\n| Steps in a chain | Median | For each step |\n|--:|--:|--:|")
        for length in LENGTHS:
            ms = median_ms(api, f"chain_{length}", options.runs)
            print(f"| {length} | {ms:,.0f} ms | {ms / length:.1f} ms |", flush=True)


if __name__ == "__main__":
    main()
