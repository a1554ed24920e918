"""A call's cost with few capabilities and with many, and what callers see while one of the many is edited."""

import itertools
import json
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import httpx

from benchmarks import orders
from benchmarks.rig import new_rig
from benchmarks.scale.comparison import TOOL, compare
from benchmarks.tables import print_table, progress
from benchmarks.traffic import steady
from tests.support.installation import REACH, outside_environment

FEW = 10
A_SERVICE = 20
# After an edit, the search index is rebuilt at the indexer's next turn.
AFTERMATH_SECONDS = 2
VERBS = ["Find", "List", "Check", "Count", "Export", "Compare", "Track", "Summarise"]
NOUNS = ["invoices", "parcels", "refunds", "tickets", "contracts", "payslips", "suppliers", "shifts", "quotes", "leads"]


def catalogue(port, count):
    """The measured capability and others, on services that each have a credential and an agent with a grant."""
    manifest, chance = orders.manifest(port, [TOOL]), random.Random(count)
    services = [f"system-{number}" for number in range(max(1, count // A_SERVICE))]
    manifest["services"] += [orders.service_entry(name, port) for name in services]
    manifest["credentials"] += map(orders.credential_entry, services)
    manifest |= {"agents": [{"name": f"agent-of-{name}"} for name in services]}
    manifest["grants"] = [
        {"subject": f"agent-of-{name}", "action": "read", "resource": f"{name}/*"} for name in services
    ]
    for number, service in zip(range(1, count), itertools.cycle(services)):
        description = f"{chance.choice(VERBS)} the {' and '.join(chance.sample(NOUNS, 2))} of branch {number}."
        manifest["capabilities"].append(
            orders.capability_entry(TOOL, service, name=f"tool_{number}", description=description)
        )
        # The worst case: the measured agent has a grant of its own for each, and every tenth has a rule.
        manifest["grants"].append({"subject": "agent", "action": "read", "resource": f"{service}/tool_{number}"})
        if number % 10 == 0:
            manifest["rules"].append(manifest["rules"][0] | {"name": f"rule-{number}", "capability": f"tool_{number}"})
    return manifest


def apply_file(rig, path):
    """Not `Installation.apply`, whose patience is a test's."""
    environment = outside_environment() | rig.gateway.variables
    subprocess.run([*REACH, "apply", path], env=environment, stdout=subprocess.DEVNULL, check=True)


def written(rig, manifest):
    (path := rig.gateway.folder / "catalogue.json").write_text(json.dumps(manifest))
    return path


def editors(rig, manifest):
    """Each prepares one edit of the last capability, and gives the function that makes it."""
    rig.gateway.run("user", "admin", "--role", "admin")
    headers = {"Authorization": f"Bearer {rig.gateway.run('key', '--user', 'admin').stdout.strip()}"}
    client = httpx.Client(base_url=rig.gateway.url, headers=headers, trust_env=False, timeout=60)
    numbers, entry = itertools.count(), manifest["capabilities"][-1]

    def edited():
        number = next(numbers)
        entry.update(description=f"Look up the stock of branch {number}.", timeout_ms=5000 + number)
        return {"capabilities": [entry]}

    return {
        "The admin API": lambda: partial(client.post, "/v1/admin/apply", json=edited()),
        "`reach apply` of that one": lambda: partial(apply_file, rig, written(rig, edited())),
        "`reach apply` of all, with that one changed": lambda: (
            edited() and partial(apply_file, rig, written(rig, manifest))
        ),
    }


def calls_during(rig, per_second, action):
    """The run, and the seconds that the action took."""

    def act():
        time.sleep(0.5)
        started = time.perf_counter()
        action()
        seconds = time.perf_counter() - started
        time.sleep(AFTERMATH_SECONDS)
        return seconds

    with ThreadPoolExecutor(1) as thread:
        acting = thread.submit(act)
        run = steady(*orders.over_rest(rig.gateway.port, rig.key, TOOL), per_second, 600, until=acting.done)
        return run, acting.result()


def edits(rig, manifest, options):
    ways = {"Nothing, for comparison": lambda: lambda: None} | editors(rig, manifest)
    name, measured = manifest["capabilities"][-1]["name"], {way: [] for way in ways}
    with rig.recording() as runs:
        for _ in range(options.rounds):
            for way, prepare in ways.items():
                measured[way].append(calls_during(rig, options.rate, prepare()))
                runs.append(measured[way][-1][0])
    if rig.value(f"SELECT version FROM registry_capability WHERE name = '{name}'") != 1 + options.rounds * (
        len(ways) - 1
    ):
        raise SystemExit("Not every edit was stored.")
    rows = []
    for way, rounds in measured.items():
        p50, p99, longest = ([run.percentile_ms(share) for run, _ in rounds] for share in (0.5, 0.99, 1))
        figures = (median(1000 * seconds for _, seconds in rounds), *map(median, (p50, p99, longest)), max(longest))
        rows.append((way, *(f"{each:,.0f} ms" for each in figures), sum(len(run.failures) for run, _ in rounds)))
    head = [f"One of {options.capabilities:,} is edited by", "The edit", "Calls' p50", "p99", "Longest call"]
    print_table([*head, "Longest in any round", "Failed"], rows)


def run(options):
    with new_rig(options.cluster, options.encoder) as small, new_rig(options.cluster, options.encoder) as large:
        port, _ = small.start_service()
        for rig, count in ((small, FEW), (large, options.capabilities)):
            progress(f"Registering and indexing {count:,} capabilities")
            apply_file(rig, written(rig, manifest := catalogue(port, count)))
            rig.start().drain()
        compare(port, {f"{FEW} capabilities": small, f"{options.capabilities:,} capabilities": large}, options)
        small.gateway.kill()
        edits(large, manifest, options)
