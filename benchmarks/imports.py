"""What `reach import` and `reach apply` cost for each tool, and how long they hold the write lock that calls wait for.

python -m benchmarks.imports [FILE...]

It imports generated descriptions of 10 and 1,000 operations. The published ones in REACH_TEST_DATA, or the files
named, follow. Each result is exported, and applied as a manifest to an empty store.
"""

import argparse
import contextlib
import io
import json
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import django

from benchmarks.tables import print_table
from reach_base.exact_json import dumps
from tests.support.installation import STORE_VARIABLES

SIZES = (10, 1000)
FILES = ("airflow-3.1.yaml", "netbox-3.0.yaml")


def generated(count):
    """Reads and writes by turns. No two have the same schema, so that no cache flatters the result."""
    paths = {}
    for number in range(count):
        fields = {
            f"name_{number}": {"type": "string", "maxLength": 10 + number, "description": f"Name of a {number}."},
            "amount": {"type": "number", "minimum": 0, "maximum": 1000 + number},
            "state": {"type": "string", "enum": ["open", "closed", f"state_{number}"]},
        }
        key = {"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}
        operation = {"operationId": f"record_{number}", "summary": f"Work on record {number}.", "parameters": [key]}
        if number % 2:
            body = {"content": {"application/json": {"schema": {"type": "object", "properties": fields}}}}
            paths[f"/records-{number}/{{id}}"] = {"post": operation | {"requestBody": body}}
        else:
            operation["parameters"] += [{"name": name, "in": "query", "schema": each} for name, each in fields.items()]
            paths[f"/records-{number}/{{id}}"] = {"get": operation}
    return {"openapi": "3.0.3", "info": {"title": "Records"}, "paths": paths}


class Timing(NamedTuple):
    """In seconds."""

    cpu: float
    lock: float
    cpu_under_lock: float


class LockTimer:
    """Finds the longest transaction. On SQLite each holds the write lock from its start."""

    def __init__(self):
        self.seconds = self.cpu_seconds = 0.0
        self._started = None

    def __call__(self, execute, sql, params, many, context):
        connection = context["connection"]
        if connection.in_atomic_block and not self._started:
            self._started = time.perf_counter(), time.process_time()
            connection.on_commit(self._stop)
        elif not connection.in_atomic_block:
            self._stop()  # It was rolled back.
        return execute(sql, params, many, context)

    def _stop(self):
        if self._started:
            self.seconds = max(self.seconds, time.perf_counter() - self._started[0])
            self.cpu_seconds = max(self.cpu_seconds, time.process_time() - self._started[1])
            self._started = None


def run_commands(variables, commands):
    """Time each command. Starting the process and opening the store are not counted."""
    for name in [name for name in os.environ if name.startswith(STORE_VARIABLES)]:
        del os.environ[name]
    os.environ.update(variables, DJANGO_SETTINGS_MODULE="reach_site.settings")
    django.setup()
    from django.core.management import call_command
    from django.db import connection

    from reach_site.store import open_store

    open_store()
    figures = []
    for command in commands:
        timer, started = LockTimer(), time.process_time()
        with connection.execute_wrapper(timer), contextlib.redirect_stdout(io.StringIO()):
            call_command(*command)
        figures.append(Timing(time.process_time() - started, timer.seconds, timer.cpu_seconds))
    return figures


def import_and_export(variables, description):
    timings = run_commands(variables, [("import", description, "--service", "api", "--base-url", "http://127.0.0.1:9")])
    from registry.manifests.files import export_manifest

    return timings, export_manifest()


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def in_new_store(function, argument):
    with tempfile.TemporaryDirectory() as home:
        return in_new_process(function, {"REACH_HOME": home}, argument)


def rows_for(description, folder):
    imported, manifest = in_new_store(import_and_export, description)
    tools, first, edited = manifest["capabilities"], folder / "first.json", folder / "edited.json"
    first.write_bytes(dumps(manifest))
    edited.write_bytes(dumps(manifest | {"capabilities": [tool | {"timeout_ms": 5000} for tool in tools]}))
    applied = in_new_store(run_commands, [("apply", first), ("apply", edited), ("apply", edited)])
    steps = ("import", "apply, all new", "apply, all changed", "apply, none changed")
    for step, (cpu, lock, lock_cpu) in zip(steps, imported + applied, strict=True):
        times = (f"{1000 * seconds:,.0f} ms" for seconds in (cpu, lock, lock_cpu))
        yield description.name, f"{len(tools):,}", step, f"{1000 * cpu / len(tools):.1f} ms", *times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="descriptions to import")
    files, data = parser.parse_args().files, os.environ.get("REACH_TEST_DATA")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in SIZES:
            (folder / f"generated-{count}.json").write_text(json.dumps(generated(count)))
        descriptions = sorted(folder.iterdir()) + (files or [Path(data, "specs", each) for each in FILES if data])
        rows = [row for description in descriptions for row in rows_for(description, folder)]
    print_table(["Description", "Tools", "Command", "CPU a tool", "CPU", "Write lock held", "CPU under the lock"], rows)


if __name__ == "__main__":
    main()
