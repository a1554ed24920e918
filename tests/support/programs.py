"""Finding, starting and stopping the real programs that tests run on loopback."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

# PostgreSQL and Gitea refuse to run as root.
UNPRIVILEGED = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
PORTS_A_BLOCK = 250


def _own_ports():
    """Cycles through a block that no other test process has. Holding its first port keeps them out of it."""
    for first in range(10_000, 32_000, PORTS_A_BLOCK):
        with socket.socket() as claim, suppress(OSError):
            claim.bind(("127.0.0.1", first))
            yield from itertools.cycle(range(first + 1, first + PORTS_A_BLOCK))


_ports, _choosing = _own_ports(), threading.Lock()


def _next_port():
    with _choosing:
        return next(_ports)


def find_program(name, *folders):
    """The program's path, or a skip that names it."""
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed")


def require_package_index():
    """Skips unless uv can reach an index. It does not read pip's settings, so a mirror that serves pip may not do."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "--no-cache", "-"]
    if subprocess.run(command, input=b"hatchling", capture_output=True).returncode:
        pytest.skip("uv cannot reach a package index")


def free_port():
    """From below the range that the system hands out, so that nothing else takes it before its program does."""
    while True:
        with socket.socket() as listener, suppress(OSError):
            listener.bind(("127.0.0.1", port := _next_port()))
            return port


def wait_until(condition, seconds=30, what="the condition"):
    """Poll until the condition returns something true, and return that."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"waited {seconds} s for {what}"
        # Each look may cost a query or a request, so a long wait looks less often.
        time.sleep(min(0.02 + waited / 10, 0.2))
    return value


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def unprivileged_folder():
    with tempfile.TemporaryDirectory(prefix="reach-test-") as folder:
        if UNPRIVILEGED:
            shutil.chown(folder, UNPRIVILEGED["user"])
        yield Path(folder)


def start_process(command, **options):
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)


class Program:
    """A child in a process group of its own, with its output in a file."""

    def __init__(self, command, log, stop_signal=signal.SIGTERM, start=start_process, **options):
        self.log = Path(log)
        self._stop_signal = stop_signal
        with self.log.open("ab") as output:
            self.process = start([str(word) for word in command], stdout=output, stderr=output, **options)

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, condition, seconds=60):
        def ready():
            assert self.process.poll() is None, f"{self.process.args} ended:\n{self.output()}"
            return condition()

        return wait_until(ready, seconds, f"{self.process.args} (log: {self.log})")

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def stop(self):
        self.process.send_signal(self._stop_signal)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(15)
        self.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
