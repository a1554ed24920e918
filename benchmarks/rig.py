"""A gateway at its defaults, with an agent that may call everything, and services to put behind it."""

import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import httpx
import psycopg

from benchmarks import processes
from tests.support.installation import CHECKOUT, Installation, new_store
from tests.support.programs import Program, free_port, listening

# The peers' environments and the search model, which are fetched once.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agent-reach-bench"

_BACKLOG = """SELECT (SELECT count(*) FROM audit_entry WHERE position IS NULL)
    + (SELECT max(position) FROM audit_entry) - (SELECT coalesce(min(position), 0) FROM audit_follower)"""


@contextmanager
def running_service(folder):
    port = free_port()
    with Program([sys.executable, "-m", "benchmarks.service", port], folder / "services.out", cwd=CHECKOUT) as service:
        service.wait_for(lambda: listening(port))
        yield port, service


def requests_seen(port):
    """By the service's own count, for each first segment of a path."""
    return Counter(httpx.get(f"http://127.0.0.1:{port}/count", trust_env=False).json())


def wait_for(condition, seconds, what):
    """Asks seldom, since asking takes time from what is being measured."""
    give_up = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > give_up:
            raise SystemExit(f"Waited {seconds} s for {what}.")
        time.sleep(0.1)


@dataclass
class Rig:
    gateway: Installation
    key: str
    _running: ExitStack

    def start_service(self):
        return self._running.enter_context(running_service(self.gateway.folder))

    def start(self, workers=1):
        self.gateway.start("--workers", workers)
        if "REACH_ENCODER" not in self.gateway.variables:
            # Any of the processes may answer.
            wait_for(lambda: all(self._has_encoder() for _ in range(10 * workers)), 1800, "the search index")
        return self

    def _has_encoder(self):
        state = httpx.get(f"{self.gateway.url}/readyz", trust_env=False, timeout=60).json()["search"]
        if state == "lexical":
            raise SystemExit(f"{self.gateway.logs()}\nThe search model cannot be loaded. --no-encoder does without.")
        return state == "hybrid"

    @property
    def pids(self):
        return [program.process.pid for program in self.gateway.programs.values()]

    def database_pids(self):
        if not (postgres := self.gateway.store.postgres):
            return []
        with postgres.connect() as connection:
            return [processes.parent_of(connection.info.backend_pid), self.gateway.store.redis.program.process.pid]

    @cached_property
    def _postgres(self):
        """Kept open, since PostgreSQL's work of opening one for each look would be counted as the gateway's."""
        return self._running.enter_context(psycopg.connect(self.gateway.variables["DATABASE_URL"], autocommit=True))

    def value(self, sql):
        if self.gateway.store.postgres:
            return self._postgres.execute(sql, prepare=False).fetchone()[0]
        return self.gateway.rows(sql)[0][0]

    def newest_entry(self):
        return self.value("SELECT max(id) FROM audit_entry")

    def repeats_since(self, entry):
        """The retries that the history admits to, and the times that a call was run again after losing its lease."""
        return self.value(
            "SELECT coalesce(sum(entry.attempts - 1 + recoveries), 0) FROM audit_entry entry JOIN calls_call"
            f" USING (task_id) WHERE entry.id > {entry} AND kind = 'call' AND entry.attempts > 0"
        )

    def drain(self):
        """Wait until every entry is sealed, and the search index and all else that follows the history have it."""
        wait_for(lambda: self.value(_BACKLOG) == 0, 300, "the history to be sealed and indexed")

    @contextmanager
    def recording(self):
        """Yields a list for the runs that are made inside, and then checks that each success has a sealed entry."""
        before, runs = self.newest_entry(), []
        yield runs
        self.drain()
        sealed = self.value(
            f"SELECT count(DISTINCT task_id) FROM audit_entry WHERE id > {before}"
            " AND kind = 'call' AND status = 'success' AND position IS NOT NULL"
        )
        require_count("sealed entries", sealed, runs)


def require_count(what, count, runs, repeats=0):
    """A call that failed for its caller may still have been made."""
    successes, failures = sum(run.successes for run in runs), sum(len(run.failures) for run in runs)
    if not successes <= count <= successes + failures + repeats:
        raise SystemExit(f"{successes} calls succeeded and {failures} failed, but there are {count} {what}.")


@contextmanager
def new_rig(cluster, encoder=False, checkout=None):
    """A gateway that is not started yet. It runs the code in `checkout`, if that is given, and otherwise this code."""
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        store = running.enter_context(new_store(folder / "home", cluster))
        gateway = running.enter_context(Installation(store, folder))
        gateway.variables.pop("REACH_INLINE", None)
        if checkout:
            gateway.command = [sys.executable, str(checkout / "manage.py")]
            gateway.variables["PYTHONPATH"] = os.pathsep.join([str(checkout), str(checkout / "client")])
            # Otherwise the store would be given a copy of this code's tables.
            gateway.run("migrate")
        gateway.apply(
            {"agents": [{"name": "agent"}], "grants": [{"subject": "agent", "action": "*", "resource": "*/*"}]}
        )
        if encoder:
            del gateway.variables["REACH_ENCODER"]
            for needed in (CACHE / "models", folder / "home"):
                needed.mkdir(parents=True, exist_ok=True)
            (folder / "home/models").symlink_to(CACHE / "models")
        yield Rig(gateway, gateway.key("agent"), running)


@contextmanager
def running_rig(cluster):
    with new_rig(cluster) as rig:
        yield rig.start()
