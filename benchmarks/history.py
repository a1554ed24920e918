"""The first page of a search, and an export's memory, as the history grows.

python -m benchmarks.history [--sizes 10000 1000000] [--databases sqlite postgresql] [--exports jsonl csv]
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from subprocess import PIPE

from benchmarks.history_store import searches
from tests.support.installation import REACH, new_store, outside_environment

DATABASES = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}
EXPORTS = ["jsonl", "csv"]
PARTS = ("page", "requests", "entries")
RUNS = 21


@contextmanager
def grown_store(size, database):
    """Its environment, and a process that times searches in it. Django is set up anew for each store."""
    with tempfile.TemporaryDirectory() as folder, new_store(Path(folder), database == "postgresql") as store:
        environment = outside_environment() | store.variables | {"DJANGO_SETTINGS_MODULE": "reach_site.settings"}
        command = [sys.executable, "-m", "benchmarks.history_store", str(size)]
        with subprocess.Popen(command, env=environment, stdin=PIPE, stdout=PIPE, text=True) as timer:
            yield environment, timer


def search_ms(timer, name, part):
    print(json.dumps([name, part]), file=timer.stdin, flush=True)
    return float(timer.stdout.readline())


def export_mb(size, environment, name):
    started = time.perf_counter()
    with subprocess.Popen([*REACH, "audit", "export", "--format", name], env=environment, stdout=PIPE) as export:
        lines = sum(block.count(b"\n") for block in iter(lambda: export.stdout.read(1 << 20), b""))
        _, status, usage = os.wait4(export.pid, 0)
    assert status == 0 and lines >= size, (status, lines)
    print(f"Exported {lines:,} lines of {name} in {time.perf_counter() - started:.0f} s", file=sys.stderr)
    return usage.ru_maxrss / 1024


def figures(sizes, database, exports):
    """Each measure with its figure at both sizes. The stores take turns, so that other load hits both."""
    with ExitStack() as stack:
        environments, timers = zip(*(stack.enter_context(grown_store(size, database)) for size in sizes), strict=True)
        for name, part in product(searches(), PARTS):
            turns = [[search_ms(timer, name, part) for timer in timers] for _ in range(RUNS)]
            yield f"{name}: {part} (ms)", *map(statistics.median, zip(*turns, strict=True))
        for name in exports:
            yield f"Export as {name}: peak memory (MB)", *map(partial(export_mb, name=name), sizes, environments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[10_000, 1_000_000], metavar=("SMALL", "LARGE"))
    parser.add_argument("--databases", nargs="+", choices=DATABASES, default=list(DATABASES))
    parser.add_argument("--exports", nargs="*", choices=EXPORTS, default=EXPORTS, help="give none to leave them out")
    options = parser.parse_args()
    small, large = sorted(options.sizes)
    table = [f"| Database | Measure | {small:,} entries | {large:,} entries | Ratio |", "|---|---|--:|--:|--:|"]
    for database in options.databases:
        for name, first, last in figures((small, large), database, options.exports):
            table.append(f"| {DATABASES[database]} | {name} | {first:.1f} | {last:.1f} | {last / first:.2f} |")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n", *table, sep="\n")


if __name__ == "__main__":
    main()
