"""An Agent-Reach installation driven from outside, through the real `reach` command."""

import base64
import itertools
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psycopg

from reach_base import exact_json
from tests.support import transplant
from tests.support.databases import Postgres, PostgresDatabase, Redis, SqliteFile, run_postgres, run_redis
from tests.support.launcher import Launcher
from tests.support.programs import Program, free_port, listening, start_process

CHECKOUT = Path(__file__).resolve().parents[2]
CLUSTER = bool(os.environ.get("REACH_TEST_CLUSTER"))
STORE_VARIABLES = ("REACH_", "DATABASE_URL", "REDIS_URL")
REACH = _MANAGE = [sys.executable, str(CHECKOUT / "manage.py")]
TRANSPLANT = [sys.executable, transplant.__file__]
# Tables alone: `reach migrate` would also make the keys, which every store must have of its own.
_MAKE_TABLES = """
from django.core.management import call_command
from django.core.management.commands import migrate
call_command(migrate.Command(), verbosity=0, skip_checks=True)
"""
_PLACES = ("REACH_HOME", "DATABASE_URL")
_empty_tables = {}
_launchers = []


def master_key():
    return base64.b64encode(os.urandom(32)).decode()


def outside_environment():
    """This process's environment, less what points at the tests' own store."""
    own = (*STORE_VARIABLES, "DJANGO_")
    return {name: value for name, value in os.environ.items() if not name.startswith(own)}


@contextmanager
def quick_starts():
    """Meanwhile, installations fork their processes. Not for benchmarks: forks share memory."""
    with Launcher() as launcher:
        _launchers.append(launcher)
        yield
        _launchers.remove(launcher)


def _start_reach(command, **options):
    """A fork, unless the test has a command or foreign variables of its own, for which that would save nothing."""
    usual = _foreign(os.environ)
    if _launchers and command[:2] in (_MANAGE, TRANSPLANT) and _foreign(options["env"]) == usual:
        return _launchers[-1].start(command, imported_under=usual, **options)
    return start_process(command, **options)


def _foreign(environment):
    own = (*STORE_VARIABLES, "DJANGO_", "PYTEST_")
    return {name: value for name, value in environment.items() if not name.startswith(own)}


@dataclass
class Store:
    variables: dict
    postgres: Postgres | None = None
    redis: Redis | None = None

    def database(self):
        if self.postgres:
            return PostgresDatabase(self.variables["DATABASE_URL"])
        return SqliteFile(Path(self.variables["REACH_HOME"]) / "reach.sqlite3")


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
    """Use as a context manager. `variables` may be changed between starts, and `command` stands in for `reach`."""

    def __init__(self, store, folder, command=None):
        self.command = command
        self.store = store
        self.variables = dict(store.variables)
        self.folder = folder
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.programs = {}
        self._starts = itertools.count(1)

    def run(self, *arguments, check=True, **variables):
        command, environment = self._command(arguments), outside_environment() | self.variables | variables
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            process = _start_reach(command, stdout=out, stderr=err, env=environment, cwd=self.folder)
            try:
                process.wait(120)
            finally:
                process.kill()
            out.seek(0)
            err.seek(0)
            done = subprocess.CompletedProcess(command, process.returncode, out.read(), err.read())
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def _command(self, arguments):
        return [*(self.command or REACH), *map(str, arguments)]

    def make_tables(self):
        """Gives a store that nothing has opened yet a copy of empty tables, which is quicker than migrating it."""
        if self.programs or any(self.variables.get(name) != self.store.variables.get(name) for name in _PLACES):
            return
        database = self.store.database()
        if not database.is_new():
            return
        if copy := _empty_tables.get(type(database)):
            database.load(copy)
        else:
            database.load(b"")
            self.run("shell", "--no-imports", "-c", _MAKE_TABLES)
            _empty_tables[type(database)] = database.dump()

    def apply(self, manifest, *options, **keywords):
        self.make_tables()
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
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def spawn(self, name, *arguments):
        environment = outside_environment() | self.variables
        log = self.folder / f"{name}-{next(self._starts)}.log"
        self.programs[name] = Program(
            self._command(arguments), log, start=_start_reach, env=environment, cwd=self.folder
        )
        return self.programs[name]

    def start(self, *serve_options):
        """The server, and in a cluster a worker and beat."""
        self.make_tables()
        server = self.spawn("server", "serve", "--port", self.port, *serve_options)
        if self.store.redis:
            self.spawn("beat", "beat")
            self.start_worker()
        server.wait_for(self.is_ready)
        return self

    def start_second_server(self):
        """On a store whose own server may be running. A home has room for one, so this gets another with its data."""
        if not self.store.postgres:
            for name in ("reach.sqlite3", "master.key"):
                (self.folder / name).symlink_to(f"{self.store.variables['REACH_HOME']}/{name}")
            self.variables["REACH_HOME"] = str(self.folder)
        self.start_server()

    def start_server(self, *options):
        self.make_tables()
        server = self.spawn("server", "serve", "--port", self.port, *options)
        server.wait_for(self.is_ready)
        return server

    def start_worker(self, name="worker"):
        worker = self.spawn(name, "worker")
        worker.wait_for(lambda: "calls at once" in worker.output())
        return worker

    def is_ready(self):
        with suppress(httpx.TransportError):
            return listening(self.port) and httpx.get(f"{self.url}/readyz", trust_env=False, verify=False).is_success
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
