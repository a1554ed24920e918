"""An Agent-Reach installation driven from outside, through the real `reach` command."""

import base64
import itertools
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psycopg

from reach_base import exact_json
from tests.support.databases import Postgres, Redis, run_postgres, run_redis
from tests.support.programs import Program, free_port

CHECKOUT = Path(__file__).resolve().parents[2]
CLUSTER = bool(os.environ.get("REACH_TEST_CLUSTER"))
STORE_VARIABLES = ("REACH_", "DATABASE_URL", "REDIS_URL")
REACH = [sys.executable, str(CHECKOUT / "manage.py")]


def master_key():
    return base64.b64encode(os.urandom(32)).decode()


def outside_environment():
    """This process's environment, less what points at the tests' own store."""
    own = (*STORE_VARIABLES, "DJANGO_")
    return {name: value for name, value in os.environ.items() if not name.startswith(own)}


@dataclass
class Store:
    variables: dict
    postgres: Postgres | None = None
    redis: Redis | None = None


@contextmanager
def new_store(home, cluster=CLUSTER):
    # No test fetches a model unless it asks for one.
    variables = {"REACH_HOME": str(home), "REACH_ENCODER": "none"}
    if not cluster:
        yield Store(variables)
        return
    with run_postgres() as postgres, run_redis() as redis:
        variables |= {
            "DATABASE_URL": postgres.url(postgres.create_database()),
            "REDIS_URL": redis.url,
            "REACH_MASTER_KEYS": master_key(),
            "REACH_INLINE": "false",
        }
        yield Store(variables, postgres, redis)


class Installation:
    """Use as a context manager. `variables` may be changed between starts."""

    def __init__(self, store, folder):
        self.store = store
        self.variables = dict(store.variables)
        self.folder = folder
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.programs = {}
        self._starts = itertools.count(1)

    def run(self, *arguments, check=True, **variables):
        done = subprocess.run(
            [*REACH, *map(str, arguments)],
            env=outside_environment() | self.variables | variables,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def apply(self, manifest, *options, **keywords):
        path = self.folder / "manifest.json"
        path.write_bytes(exact_json.dumps(manifest))
        return self.run("apply", path, *options, **keywords)

    def key(self, agent):
        return self.run("key", agent).stdout.strip()

    def refuses(self, *arguments, **variables):
        """What a command that must fail says."""
        done = self.run(*arguments, check=False, **variables)
        assert done.returncode != 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stderr

    def rows(self, sql):
        """Straight from the database, with nothing of the product in between."""
        if self.store.postgres:
            connection = psycopg.connect(self.store.variables["DATABASE_URL"])
        else:
            connection = sqlite3.connect(Path(self.variables["REACH_HOME"]) / "reach.sqlite3", timeout=30)
        with closing(connection), connection:
            return connection.execute(sql).fetchall()

    def spawn(self, name, *arguments):
        environment = outside_environment() | self.variables
        log = self.folder / f"{name}-{next(self._starts)}.log"
        self.programs[name] = Program([*REACH, *arguments], log, env=environment, cwd=self.folder)
        return self.programs[name]

    def start(self, *serve_options):
        """The server, and in a cluster a worker and beat."""
        server = self.spawn("server", "serve", "--port", self.port, *serve_options)
        if self.store.redis:
            self.spawn("beat", "beat")
            self.start_worker()
        server.wait_for(self.is_ready)
        return self

    def start_server(self, *options):
        server = self.spawn("server", "serve", "--port", self.port, *options)
        server.wait_for(self.is_ready)
        return server

    def start_worker(self, name="worker"):
        worker = self.spawn(name, "worker")
        worker.wait_for(lambda: "calls at once" in worker.output())
        return worker

    def is_ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/readyz", trust_env=False, verify=False).is_success
        return False

    def kill(self):
        while self.programs:
            self.programs.popitem()[1].kill()

    def logs(self):
        return "".join(log.read_text(errors="replace") for log in sorted(self.folder.glob("*.log")))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
