"""What callers and services see when services fail, beside calling the same services directly.

python -m benchmarks.faults [--calls 10000] [--cluster]
"""

import argparse
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import httpx

from benchmarks.rig import Rig, requests_seen, running_rig
from benchmarks.tables import print_machine
from benchmarks.traffic import closed_loop, http_request, send_all

SUCCESS = b'"status":"success"'
DEADLINE_MS = 1000
STALLS = ("hang", "drip-head", "drip-body")


def register(rig: Rig, name, path, *ports, **fields):
    """A capability of that name, with a service of its own on each port."""
    services = {f"{name}-{port}": {"base_url": f"http://127.0.0.1:{port}"} for port in ports}
    routes = [{"service": service, "path": path} for service in services]
    rig.gateway.apply(
        {
            "services": [
                {"name": service, "adapter": "http", "config": config} for service, config in services.items()
            ],
            "capabilities": [{"name": name, "endpoint_config": routes, **fields}],
        }
    )
    return http_request("POST", "/v1/call", b'{"capability":"%s"}' % name.encode(), rig.key)


def share(replies, part):
    return sum(part in body for _, body in replies) / len(replies)


def received(port):
    return requests_seen(port).total()


def flaky(rig, calls):
    port, _ = rig.start_service()
    direct = send_all(port, http_request("GET", "/flaky"), 20, calls)
    through = send_all(rig.gateway.port, register(rig, "flaky", "/flaky", port), 20, calls)
    measured = f"{share(direct, b'shipped'):.2%}", f"{share(through, SUCCESS):.2%}"
    yield f"6% of reads fail at random: success in {calls:,} calls", *measured, "at least 99.9%"


def killed_route(rig, calls):
    def with_kill(victim, victim_port, port, request):
        def kill_halfway():
            while received(victim_port) < calls // 2:
                time.sleep(0.02)
            victim.kill()

        threading.Thread(target=kill_halfway, daemon=True).start()
        replies = send_all(port, request, 20, calls)
        assert victim.process.poll() is not None, "the service outlived the run"
        return replies

    (alone_port, alone), (first_port, first), (second_port, _) = (rig.start_service() for _ in range(3))
    direct = with_kill(alone, alone_port, alone_port, http_request("GET", "/35"))
    through = with_kill(first, first_port, rig.gateway.port, register(rig, "two", "/35", first_port, second_port))
    failed = (round(calls * (1 - share(*run))) for run in ((direct, b"shipped"), (through, SUCCESS)))
    yield f"A route is killed halfway: failed reads of {calls:,}", *map("{:,}".format, failed), "none"


def p99_ms(port, request, seconds):
    load = partial(closed_loop, port, lambda _: request, lambda _, __, body: b"shipped" in body, 5)
    load(min(seconds, 1))  # Warms up threads and connections.
    return load(seconds).all_succeeded().percentile_ms(0.99)


def hanging_neighbour(rig, seconds):
    (port, _), (hung_port, hung) = rig.start_service(), rig.start_service()
    healthy, stuck = (
        register(rig, "healthy", "/35", port),
        register(rig, "stuck", "/hang", hung_port, timeout_ms=120_000),
    )
    background = http_request("POST", "/v1/call", b'{"capability":"stuck","async":true}', rig.key)
    runs = [(port, http_request("GET", "/35")), (rig.gateway.port, healthy)]

    def p99s():
        return [p99_ms(at, sent, seconds) for at, sent in runs]

    usual = p99s()
    with ExitStack() as callers:
        for _ in range(200):
            callers.enter_context(socket.create_connection(("127.0.0.1", rig.gateway.port))).sendall(stuck)
        while received(hung_port) < 100:
            time.sleep(0.05)
        assert share(send_all(rig.gateway.port, background, 5, 600), b"service_busy"), "the queue did not fill"
        assert share(send_all(rig.gateway.port, stuck, 1, 1), b"service_busy"), "the line did not fill"
        ratios = [
            f"{now / before:.2f} ({before:.0f} to {now:.0f} ms)" for before, now in zip(usual, p99s(), strict=True)
        ]
        hung.kill()
    yield "A service hangs, its slots and queues full: another's p99, over its usual", *ratios, "at most 2"


def dead(rig, calls):
    port, _ = rig.start_service()
    request = register(rig, "dead", "/dead", port)
    send_all(port, http_request("GET", "/dead"), 20, calls)
    direct = received(port)
    send_all(rig.gateway.port, request, 20, 100)
    early = received(port) - direct
    yield (
        "A service answers only 503: requests it gets for each of the first 100 calls",
        "1.00",
        f"{early / 100:.2f}",
        "at most 1.2",
    )
    send_all(rig.gateway.port, request, 20, calls)
    later = (received(port) - direct - early) / calls
    yield (
        f"The same for the next {calls:,}, its breaker open",
        f"{direct / calls:.2f}",
        f"{later:.4f}",
        "a small fraction",
    )


def stalls(rig):
    port, _ = rig.start_service()

    def directly(stall):
        start = time.perf_counter()
        with suppress(httpx.TimeoutException):
            httpx.get(f"http://127.0.0.1:{port}/{stall}", timeout=DEADLINE_MS / 1000, trust_env=False, verify=False)
        return time.perf_counter() - start

    with ThreadPoolExecutor() as threads:
        direct = list(threads.map(directly, STALLS))
    for stall, seconds in zip(STALLS, direct, strict=True):
        request = register(rig, stall, f"/{stall}", port, timeout_ms=DEADLINE_MS)
        replies = send_all(rig.gateway.port, request, 9, 9)
        assert share(replies, b'"code":"timeout"') == 1
        longest = (f"{taken * 1000 / DEADLINE_MS:.2f}" for taken in (seconds, max(replies)[0]))
        yield f"The service stalls ({stall}): longest of 9 calls, over a 1 s timeout", *longest, "at most 1.1"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--cluster", action="store_true", help="PostgreSQL and Redis instead of the embedded store")
    options = parser.parse_args()
    print_machine()
    print()
    with running_rig(options.cluster) as rig:
        print("| Fault and measure | Direct | Gateway | Target |\n|---|--:|--:|---|")
        fewer = options.calls // 5
        scenarios = flaky(rig, options.calls), killed_route(rig, fewer), dead(rig, fewer), stalls(rig)
        for scenario in (*scenarios, hanging_neighbour(rig, options.calls / 800)):
            for row in scenario:
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
