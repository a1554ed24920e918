"""Throwaway PostgreSQL and Redis servers."""

import itertools
import signal
import subprocess
from contextlib import contextmanager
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

    def __init__(self, port):
        self.port = port
        self._numbers = itertools.count()

    def start(self):
        """For a server from `run_postgres`, also after its `program` has been stopped."""
        self.program = self.launch()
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
    programs = Path(find_program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"))[::-1])).parent
    server = Postgres(free_port())
    with unprivileged_folder() as folder:
        (folder / "password").write_text(server.password)
        options = ["-U", server.user, "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale"]
        initdb = [programs / "initdb", "-D", "data", "--no-sync", *options]
        subprocess.run(initdb, cwd=folder, check=True, capture_output=True, **UNPRIVILEGED)
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", server.port, "-k", folder]
        command += ["-N", 300]
        server.launch = lambda: Program(command, folder / "log", signal.SIGINT, cwd=folder, **UNPRIVILEGED)
        try:
            server.start()
            yield server
        finally:
            server.program.stop()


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
