"""What hard input costs: recursive and wide schemas, and replies of millions of values, beside ordinary ones.

python -m benchmarks.limits [--depths 5 20] [--only schemas|replies]
"""

import argparse
import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor

from jsonschema import Draft202012Validator

from benchmarks.processes import peak_mb
from benchmarks.rig import new_rig
from benchmarks.tables import print_machine, print_table
from reach_base.redaction.presets import PRESETS
from reach_base.schemas import Schema, closed
from tests.support.api import Api
from tests.support.http_service import Answer, run_http_service

FORMS = [
    {"type": "object", "properties": {"args": {"type": "array", "items": {"$ref": "#"}}, "op": {"const": op}}}
    for op in ("and", "or", "not", "eq")
]
# The plain library multiplies its work by four with each level.
PLAIN_DEPTH = 7
SHORT_TIMEOUT_MS = 500


def milliseconds(check, value):
    """Of processor time, the least of three."""
    times = []
    for _ in range(3):
        started = time.process_time()
        check(value)
        times.append(time.process_time() - started)
    return 1000 * min(times)


def nested(op, depth):
    return {"op": "and", "args": [nested(op, depth - 1)]} if depth else {"op": op}


def schemas(depths):
    ours, plain = Schema({"oneOf": FORMS}), Draft202012Validator({"oneOf": FORMS})
    rows = []
    for depth in depths:
        valid, invalid = (milliseconds(ours.problems, nested(op, depth)) for op in ("eq", "like"))
        ratio = milliseconds(plain.is_valid, nested("eq", depth)) / valid if depth <= PLAIN_DEPTH else None
        rows.append([depth, f"{valid:.1f} ms", f"{invalid:.1f} ms", f"{ratio:.0f}" if ratio else "not run"])
    print_table(["Depth of the filter", "Valid", "Invalid, with the message", "Plain jsonschema over ours"], rows)
    rows, first = [], None
    for keys in (2000, 20_000):
        names = [f"field_{number}" for number in range(keys)]
        schema = closed({"allOf": [{"properties": {name: {"type": "integer"} for name in names}}]})
        taken = milliseconds(Schema(schema).problems, dict.fromkeys(names, 1))
        first = first or taken
        rows.append([f"{keys:,}", f"{taken:.0f} ms", f"{taken / first:.1f}"])
    print_table(["Keys under a root allOf", "Time", "Over the first"], rows)


def tool(name, path, **more):
    endpoint = {"service": "source", "path": path}
    return {"name": name, "description": name, "input_schema": {"type": "object"}, "endpoint_config": endpoint, **more}


def numbers(values):
    return b"[" + b",".join([b"1.5"] * (values - 1)) + b"]"


def under_load(reply, at_once, **options):
    """A new server takes these replies, while one caller makes small calls."""
    body = gzip.compress(reply)
    headers = {"Content-Type": "application/json"}
    with run_http_service() as service, new_rig(cluster=False) as rig, ThreadPoolExecutor(at_once) as callers:
        service.on("GET", "/large", Answer(body=body, headers=headers | {"Content-Encoding": "gzip"}))
        service.on("GET", "/small", Answer(body=b"{}", headers=headers))
        source = {"name": "source", "adapter": "http", "config": {"base_url": service.url}}
        tools = [tool("large", "/large", **options), tool("small", "/small")]
        rig.gateway.apply({"services": [source], "capabilities": tools})
        api = Api(rig.gateway.start().url, rig.key)
        api.call("small")
        idle, started, slowest = max(map(peak_mb, rig.pids)), time.perf_counter(), 0
        large = [callers.submit(api.call, "large") for _ in range(at_once)]
        while not all(each.done() for each in large):
            asked = time.perf_counter()
            api.call("small")
            slowest = max(slowest, time.perf_counter() - asked)
            time.sleep(0.01)
        taken, peak = time.perf_counter() - started, max(map(peak_mb, rig.pids))
        ends = ", ".join(sorted({each.result().outcome[2] or "success" for each in large}))
    return ends, f"{taken:.1f} s", f"{1000 * slowest:.0f} ms", f"{peak:.0f} MB", f"{peak / idle:.1f}"


def replies():
    checked = {"output_schema": {"items": {"type": "number"}}, "timeout_ms": SHORT_TIMEOUT_MS}
    million, masks = numbers(1_000_000), [{"preset": name} for name in PRESETS] + ["salary"]
    long_text = json.dumps({"log": "Order 20417 of 12 May: left the depot, signed for by a@example.com. " * 150_000})
    slow = {"mask": [{"pattern": "(a|aa)+$"}]}
    rows = [
        ["3 of 4,000,000 values", *under_load(numbers(4_000_000), 3)],
        ["1 of 1,000,000", *under_load(million, 1)],
        ["6 of 1,000,000", *under_load(million, 6)],
        [f"1 of 1,000,000, `output_schema`, {SHORT_TIMEOUT_MS} ms deadline", *under_load(million, 1, **checked)],
        ["1 text of 10 MB, with every preset", *under_load(long_text.encode(), 1, mask=masks)],
        ["1 with a pattern that never ends", *under_load(json.dumps("a" * 60 + "!").encode(), 1, **slow)],
    ]
    print_table(["Replies at once", "End as", "All done", "Slowest small call", "Peak memory", "Over idle"], rows, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depths", nargs="+", type=int, default=[5, 20], help="of the recursive filter")
    parser.add_argument("--only", choices=["schemas", "replies"])
    options = parser.parse_args()
    print_machine()
    if options.only != "replies":
        schemas(options.depths)
    if options.only != "schemas":
        replies()


if __name__ == "__main__":
    main()
