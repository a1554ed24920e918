"""Twenty agents on a 35 ms service, while hundreds of other services have their health checked."""

import time

from benchmarks import orders, processes
from benchmarks.rig import new_rig, requests_seen, require_count
from benchmarks.tables import print_table, progress
from benchmarks.traffic import closed_loop

TOOL = orders.Tool(35)
AGENTS = [f"agent-{number}" for number in range(20)]
# A round of probes takes a tick of the prober longer than its interval.
SLACK_SECONDS = 3


def probed(port, count, interval):
    """Each has a path of its own, by which the service counts its probes."""
    services = [
        orders.service_entry(
            f"system-{number}", port, health_check={"path": f"/health-{number}", "interval_sec": interval}
        )
        for number in range(count)
    ]
    return {"services": services, "credentials": [orders.credential_entry(each["name"]) for each in services]}


def by_all_agents(rig, keys):
    ways = [orders.over_rest(rig.gateway.port, key, TOOL) for key in keys]
    return ways[0]._replace(make_request=lambda number: ways[number % len(ways)].make_request(number))


def measure(rig, traffic, ports, seconds):
    """A row's figures, and how many services were probed meanwhile."""
    before = list(map(requests_seen, ports))
    with rig.recording() as runs:
        cpu = processes.cpu_seconds(rig.pids)
        runs.append(run := closed_loop(*traffic, len(AGENTS), seconds).all_succeeded())
        cpu = processes.cpu_seconds(rig.pids) - cpu
        calls, probes = (requests_seen(port) - earlier for port, earlier in zip(ports, before, strict=True))
    require_count("requests at the service", calls.total(), runs)
    times = (f"{run.percentile_ms(share):.1f} ms" for share in (0.5, 0.99))
    figures = (
        f"{probes.total() / run.seconds:.1f}",
        f"{run.per_second:,.0f}",
        *times,
        f"{1000 * cpu / run.successes:.2f} ms",
    )
    return figures, len(probes)


def run(options):
    with new_rig(options.cluster, options.encoder) as rig:
        ports = [rig.start_service()[0] for _ in range(2)]
        grant = {"subject": "type:assistant", "action": "read", "resource": "shop/*"}
        agents = [{"name": name, "type": "assistant"} for name in AGENTS]
        rig.gateway.apply(orders.manifest(ports[0], [TOOL]) | {"agents": agents, "grants": [grant]})
        traffic = by_all_agents(rig, [rig.gateway.key(name) for name in AGENTS])
        rig.start()
        closed_loop(*traffic, len(AGENTS), seconds=1)
        rows = [("None", *measure(rig, traffic, ports, options.seconds * options.rounds)[0])]
        for interval in options.intervals:
            progress(f"Probing {options.services} services every {interval} s")
            rig.gateway.apply(probed(ports[1], options.services, interval))
            time.sleep(SLACK_SECONDS)
            seconds = max(interval + SLACK_SECONDS, options.seconds * options.rounds)
            figures, reached = measure(rig, traffic, ports, seconds)
            rows.append((f"{reached} of {options.services}, every {interval} s", *figures))
    print_table(["Services probed", "Probes/s", "Calls/s", "p50", "p99", "CPU a call"], rows)
