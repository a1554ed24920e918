"""The first page of a search, and an export's memory, as the history grows.

python -m benchmarks.history [--sizes 100000 1000000] [--databases sqlite postgresql]
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.installation import REACH, new_store, outside_environment

DATABASES = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}


def at_size(size, environment):
    """Grows the store to `size` entries, and gives each figure by name. Django is set up anew for each store."""
    command = [sys.executable, "-m", "benchmarks.history_store", str(size)]
    figures = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    for name in ("jsonl", "csv"):
        started = time.perf_counter()
        with subprocess.Popen(
            [*REACH, "audit", "export", "--format", name], env=environment, stdout=subprocess.PIPE
        ) as export:
            lines = sum(block.count(b"\n") for block in iter(lambda: export.stdout.read(1 << 20), b""))
            _, status, usage = os.wait4(export.pid, 0)
        assert status == 0 and lines >= size, (status, lines)
        figures[f"Export as {name}: peak memory (MB)"] = usage.ru_maxrss / 1024
        print(f"Exported {lines:,} lines of {name} in {time.perf_counter() - started:.0f} s", file=sys.stderr)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[100_000, 1_000_000], metavar=("SMALL", "LARGE"))
    parser.add_argument("--databases", nargs="+", choices=DATABASES, default=list(DATABASES))
    options = parser.parse_args()
    small, large = sorted(options.sizes)
    table = [f"| Database | Measure | {small:,} entries | {large:,} entries | Ratio |", "|---|---|--:|--:|--:|"]
    for database in options.databases:
        with tempfile.TemporaryDirectory() as folder, new_store(Path(folder), database == "postgresql") as store:
            environment = outside_environment() | store.variables | {"DJANGO_SETTINGS_MODULE": "reach_site.settings"}
            before, after = at_size(small, environment), at_size(large, environment)
        for name, first in before.items():
            last = after[name]
            table.append(f"| {DATABASES[database]} | {name} | {first:.1f} | {last:.1f} | {last / first:.2f} |")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n", *table, sep="\n")


if __name__ == "__main__":
    main()
