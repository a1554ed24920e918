"""What importing costs for each operation, from the file to the database, for a small description and a large one.

REACH_TEST_DATA=FOLDER python -m benchmarks.imports [FILE FILE]
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import django

from tests.support.installation import STORE_VARIABLES

FILES = ("airflow-3.1.yaml", "netbox-3.0.yaml")


def measure(path, home):
    """Runs in a process of its own. Starting it and creating the store are not counted."""
    for name in [name for name in os.environ if name.startswith(STORE_VARIABLES)]:
        del os.environ[name]
    os.environ.update(REACH_HOME=home, DJANGO_SETTINGS_MODULE="reach_site.settings")
    django.setup()
    from reach_site.store import open_store
    from registry.importers import import_operations, preview, read_file
    from registry.models import Capability
    from registry.roles import Author

    open_store()
    started, cpu_started = time.perf_counter(), time.process_time()
    found = preview(Author.host(), read_file(path), "api", base_url="http://127.0.0.1:9")
    previewed = time.perf_counter()
    import_operations(Author.host(), found, [candidate.key for candidate in found.importable])
    ended, cpu = time.perf_counter(), time.process_time() - cpu_started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return len(found.candidates), Capability.objects.count(), previewed - started, ended - previewed, cpu, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="descriptions to compare with the first")
    files, folder = parser.parse_args().files, os.environ.get("REACH_TEST_DATA")
    if not (files or folder):
        print(f"Skipped: REACH_TEST_DATA does not name the folder whose specs/ holds {' and '.join(FILES)}.")
        return
    print("| File | Operations | Saved | Preview | Saving | Each | CPU each | CPU ratio | Peak memory |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    first = None
    for path in files or [Path(folder, "specs", name) for name in FILES]:
        with tempfile.TemporaryDirectory() as home, ProcessPoolExecutor(1, get_context("spawn")) as process:
            count, saved, previewing, saving, cpu, peak = process.submit(measure, path, home).result()
        each, cpu_each = 1000 * (previewing + saving) / count, 1000 * cpu / count
        first = first or cpu_each
        print(
            f"| {path.name} | {count:,} | {saved:,} | {previewing:.1f} s | {saving:.1f} s | {each:.1f} ms "
            f"| {cpu_each:.1f} ms | {cpu_each / first:.2f} | {peak:.0f} MB |"
        )


if __name__ == "__main__":
    main()
