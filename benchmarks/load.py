"""Added latency and calls a second, beside calling the same service directly.

python -m benchmarks.load [--seconds 5] [--cluster]
"""

import argparse
from functools import partial

from benchmarks.rig import running_rig
from benchmarks.traffic import http_request, measure

# The kind of call, the service's own time in ms, and the number of callers.
RUNS = [("read", 0, 1), ("write", 0, 1), ("read", 0, 20), ("write", 0, 20), ("read", 35, 20), ("read", 35, 200)]
METHODS = {"read": "GET", "write": "POST"}


def manifest(port):
    schema = {"type": "object", "required": ["order_id"], "properties": {"order_id": {"type": "string"}}}
    capabilities = [
        {
            "name": f"{kind}_{delay}",
            "input_schema": schema,
            "endpoint_config": {"service": "shop", "method": METHODS[kind], "path": f"/{delay}/{{order_id}}"},
        }
        for kind, delay in sorted({run[:2] for run in RUNS})
    ]
    return {
        "services": [{"name": "shop", "adapter": "http", "config": {"base_url": f"http://127.0.0.1:{port}"}}],
        "credentials": [{"name": "token", "service": "shop", "type": "bearer", "secret": "benchmark-token"}],
        "capabilities": capabilities,
    }


def direct_request(kind, delay, number):
    return http_request(METHODS[kind], f"/{delay}/A{number}")


def gateway_request(key, kind, delay, number):
    body = f'{{"capability":"{kind}_{delay}","params":{{"order_id":"A{number}"}},"request_id":"r{number}"}}'
    return http_request("POST", "/v1/call", body.encode(), key)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for each row and side")
    parser.add_argument("--cluster", action="store_true", help="PostgreSQL and Redis instead of the embedded store")
    options = parser.parse_args()
    with running_rig(options.cluster) as rig:
        (port, _), gateway, key = rig.start_service(), rig.gateway, rig.key
        gateway.apply(manifest(port))
        print("| Call | Service | Callers | Direct calls/s | Gateway calls/s | Ratio | Added p50 | Gateway p99 |")
        print("|---|--:|--:|--:|--:|--:|--:|--:|")
        for kind, delay, callers in RUNS:
            load = {"connections": callers, "seconds": options.seconds}
            direct = measure(port, partial(direct_request, kind, delay), [b"shipped"], **load)
            expected = [b'"status":"success"', b"shipped"]
            through = measure(gateway.port, partial(gateway_request, key, kind, delay), expected, **load)
            print(
                f"| {kind} | {delay} ms | {callers} | {direct.per_second:,.0f} | {through.per_second:,.0f} "
                f"| {through.per_second / direct.per_second:.3f} | {through.p50_ms - direct.p50_ms:.1f} ms "
                f"| {through.p99_ms:.1f} ms |",
                flush=True,
            )


if __name__ == "__main__":
    main()
