"""Finding, starting and stopping the real programs that tests run on loopback."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

# PostgreSQL and Gitea refuse to run as root.
UNPRIVILEGED = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
# Each test process has a block of its own, also when both suites run at once.
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", f"gw{os.getpid() % 36 + 8}")[2:])
_block = 10_000 + 500 * _worker + (250 if os.environ.get("REACH_TEST_CLUSTER") else 0)
_ports = itertools.cycle(range(_block, _block + 250))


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
            listener.bind(("127.0.0.1", port := next(_ports)))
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
