"""Runs one of the tests' own Django sites."""

import sys
from contextlib import contextmanager

from tests.support.installation import CHECKOUT, outside_environment
from tests.support.programs import Program, free_port, listening


@contextmanager
def run_site(module, folder):
    port = free_port()
    command = [sys.executable, "-m", module.__name__, port, folder / "site.sqlite3"]
    with Program(command, folder / "log", env=outside_environment(), cwd=CHECKOUT) as server:
        server.wait_for(lambda: listening(port))
        yield f"http://127.0.0.1:{port}"
