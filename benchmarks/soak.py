"""Memory over ten minutes of mixed calls, sent as fast as they are answered.

python -m benchmarks.soak [--minutes 10] [--cluster]
"""

import argparse
import json
from statistics import linear_regression
from typing import NamedTuple
from uuid import uuid4

from benchmarks import orders, processes
from benchmarks.rig import new_rig, wait_for
from benchmarks.tables import print_machine, print_table, progress
from benchmarks.traffic import closed_loop, http_request

READ, SLOW, WRITE = orders.Tool(0), orders.Tool(35), orders.Tool(0, "POST")
CONNECTIONS = 20
SAMPLES = 20


class Sample(NamedTuple):
    minute: float
    calls: int
    memory_mb: float
    threads: int


def manifest(port):
    made = orders.manifest(port, [READ, SLOW, WRITE])
    made["services"].append(orders.service_entry("broken", port))
    endpoint = {"service": "broken", "path": "/dead/{order_id}"}
    made["capabilities"].append(orders.capability_entry(READ, name="failing", endpoint_config=endpoint, retries=0))
    params = {"order_id": "${input.order_id}"}
    steps = [
        {"id": f"step{number}", "capability": tool.name, "params": params} for number, tool in enumerate((READ, WRITE))
    ]
    return made | {"workflows": [{"name": "both", "input_schema": orders.SCHEMA, "steps": steps}]}


def mixture(port, key):
    """Twenty kinds of request in turn. No id, user or query is repeated, so whatever is kept for one shows."""

    def call(name, statuses, params=lambda number: {"order_id": f"A{number}"}, key=lambda: key, **fields):
        def request(number):
            context = {"user_id": f"u-{number}", "conversation_id": f"c-{number}"}
            ids = {"request_id": uuid4().hex, "trace_id": uuid4().hex}
            body = {"capability": name, "params": params(number), "context": context, **ids, **fields}
            return http_request("POST", "/v1/call", json.dumps(body).encode(), key())

        return orders.Traffic(port, request, lambda _, __, body: json.loads(body)["status"] in statuses)

    def search(number):
        return http_request("GET", f"/v1/tools?q=status+of+order+A{number}", key=key)

    kinds = [
        *[call(READ.name, ["success"]), call(WRITE.name, ["success"]), orders.over_mcp(port, key, READ)] * 3,
        *[orders.over_rest(port, key, SLOW), orders.over_mcp(port, key, WRITE)] * 2,
        call(WRITE.name, ["queued", "running", "success"], **{"async": True}),
        call("both", ["success"]),
        call("failing", ["failed"]),
        call(READ.name, ["denied"], params=lambda number: {"order_id": f"X{number}"}),
        call(READ.name, ["failed"], params=lambda number: {f"unknown{number}": 1}),
        call(READ.name, ["denied"], key=lambda: uuid4().hex),
        orders.Traffic(port, search, lambda _, status, body: status == 200 and json.loads(body)["tools"]),
    ]
    return orders.Traffic(
        port,
        lambda number: kinds[number % len(kinds)].make_request(number),
        lambda number, *reply: kinds[number % len(kinds)].judge(number, *reply),
    )


def soak(rig, minutes):
    traffic, calls = mixture(rig.gateway.port, rig.key), 0
    for number in range(1, SAMPLES + 1):
        # So that each replaced snapshot and search index has to be let go of too.
        rig.gateway.apply({"capabilities": [orders.capability_entry(SLOW, description=f"Order status {number}")]})
        calls += closed_loop(*traffic, CONNECTIONS, 60 * minutes / SAMPLES).all_succeeded().successes
        sample = Sample(minutes * number / SAMPLES, calls, processes.memory_mb(rig.pids), processes.threads(rig.pids))
        progress(f"{sample.minute:.1f} min, {calls:,} requests, {sample.memory_mb:.1f} MB")
        yield sample
    unfinished = "SELECT count(*) FROM calls_call WHERE finished_at IS NULL"
    wait_for(lambda: not rig.value(unfinished), 60, "every call to end")
    rig.drain()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--cluster", action="store_true", help="PostgreSQL and Redis instead of the embedded store")
    parser.add_argument("--no-encoder", dest="encoder", action="store_false", help="do without the search model")
    options = parser.parse_args()
    with new_rig(options.cluster, options.encoder) as rig:
        rig.gateway.apply(manifest(rig.start_service()[0]))
        samples = list(soak(rig.start(), options.minutes))
    print_machine("PostgreSQL and Redis" if options.cluster else "embedded")
    rows = [(f"{each.minute:g}", f"{each.calls:,}", f"{each.memory_mb:.1f} MB", each.threads) for each in samples[1::2]]
    print_table(["Minute", "Requests", "Memory", "Threads"], rows, labels=0)
    # In the first half, threads are still starting and caches filling.
    minutes, calls, memory, _ = zip(*samples[SAMPLES // 2 - 1 :], strict=True)
    by_minute, by_call = (linear_regression(each, memory).slope for each in (minutes, calls))
    print(
        f"\nOver the second half, the slope is {by_minute:+.2f} MB a minute, or {by_call * 2**20:+.0f} bytes a request."
    )


if __name__ == "__main__":
    main()
