"""A call's cost with an empty history and with a long one."""

import subprocess
import sys

from benchmarks import orders
from benchmarks.rig import new_rig
from benchmarks.scale.comparison import TOOL, compare
from benchmarks.tables import progress
from benchmarks.traffic import closed_loop
from tests.support.installation import CHECKOUT, outside_environment


def fill(rig, entries):
    """The generated calls' rows are copies of a real one's."""
    closed_loop(*orders.over_rest(rig.start().gateway.port, rig.key, TOOL), connections=1, seconds=0).all_succeeded()
    rig.drain()
    rig.gateway.kill()
    environment = outside_environment() | rig.gateway.variables | {"DJANGO_SETTINGS_MODULE": "reach_site.settings"}
    command = [sys.executable, "-m", "benchmarks.history_store", str(entries), "--with-calls"]
    subprocess.run(command, env=environment, cwd=CHECKOUT, check=True)


def run(options):
    with new_rig(options.cluster, options.encoder) as empty, new_rig(options.cluster, options.encoder) as long:
        port, _ = empty.start_service()
        for rig in (empty, long):
            rig.gateway.apply(orders.manifest(port, [TOOL]))
        progress(f"Generating {options.entries:,} calls")
        fill(long, options.entries)
        compare(port, {"Empty history": empty.start(), f"{options.entries:,} entries": long.start()}, options)
