"""A call's cost with few capabilities and with many, and what callers see while one of the many is edited."""

import itertools
import random

from benchmarks import orders
from benchmarks.rig import new_rig
from benchmarks.scale.comparison import TOOL, compare
from benchmarks.scale.edits import apply_file, edits, written
from benchmarks.tables import progress

FEW = 10
A_SERVICE = 20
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
