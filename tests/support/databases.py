"""Throwaway PostgreSQL and Redis servers, and copies of a database."""

import atexit
import itertools
import signal
import sqlite3
import subprocess
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path

import psycopg

from tests.support.programs import (
    UNPRIVILEGED,
    Program,
    find_program,
    free_port,
    listening,
    unprivileged_folder,
)


class Postgres:
    user = "reach"
    password = "pg-Passw0rd-for-tests"

    def __init__(self, folder):
        self.port = free_port()
        self.program = None
        self._folder = folder
        self._numbers = itertools.count()

    def start(self):
        """Also after its `program` has been stopped."""
        command = [postgres_program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", self._folder]
        self.program = Program(
            [*command, "-N", 300], self._folder / "log", signal.SIGINT, cwd=self._folder, **UNPRIVILEGED
        )
        self.program.wait_for(self.accepts_connections)

    def url(self, database="postgres"):
        return f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/{database}"

    def connect(self, database="postgres"):
        return psycopg.connect(self.url(database), autocommit=True)

    def create_database(self):
        name = f"test_{next(self._numbers)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return name

    def accepts_connections(self):
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True


@contextmanager
def run_postgres():
    with unprivileged_folder() as folder:
        subprocess.run(["cp", "-pR", _new_data_folder(), folder], check=True, cwd=folder, **UNPRIVILEGED)
        server = Postgres(folder)
        try:
            server.start()
            yield server
        finally:
            if server.program:
                server.program.stop()


def postgres_program(name):
    initdb = find_program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"))[::-1])
    return Path(initdb).with_name(name)


@cache
def _new_data_folder():
    """Made once, since a copy costs a tenth as much."""
    cleanup = ExitStack()
    atexit.register(cleanup.close)
    folder = cleanup.enter_context(unprivileged_folder())
    (folder / "password").write_text(Postgres.password)
    options = ["-U", Postgres.user, "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale"]
    initdb = [postgres_program("initdb"), "-D", "data", "--no-sync", *options]
    subprocess.run(initdb, cwd=folder, check=True, capture_output=True, **UNPRIVILEGED)
    return folder / "data"


class PostgresDatabase:
    def __init__(self, url):
        self._url = url

    def is_new(self):
        with psycopg.connect(self._url) as connection:
            return not connection.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'public'").fetchone()

    def dump(self):
        return subprocess.run([postgres_program("pg_dump"), self._url], check=True, capture_output=True).stdout

    def load(self, dump):
        command = [
            postgres_program("psql"),
            "--no-psqlrc",
            "--single-transaction",
            "-v",
            "ON_ERROR_STOP=1",
            "-f",
            "-",
            self._url,
        ]
        subprocess.run(command, input=dump, check=True, capture_output=True)


class SqliteFile:
    def __init__(self, path):
        self._path = path

    def is_new(self):
        return not self._path.exists()

    def dump(self):
        with closing(sqlite3.connect(self._path)) as connection:
            return connection.serialize()

    def load(self, dump):
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path.touch(mode=0o600)
        self._path.write_bytes(dump)


class Redis:
    """Keeps nothing on disk, so a restart loses every message."""

    def __init__(self, folder):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._folder = folder

    def start(self):
        command = [find_program("redis-server"), "--bind", "127.0.0.1", "--port", self.port, "--save", ""]
        self.program = Program(command, self._folder / "log", cwd=self._folder)
        self.program.wait_for(lambda: listening(self.port))


@contextmanager
def run_redis():
    with unprivileged_folder() as folder:
        server = Redis(folder)
        server.start()
        try:
            yield server
        finally:
            server.program.kill()
