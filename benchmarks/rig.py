"""A gateway at its defaults, with an agent that may call everything, and services to put behind it."""

import os
import platform
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.installation import Installation, new_store
from tests.support.programs import Program, free_port, listening


@dataclass
class Rig:
    gateway: Installation
    key: str
    _running: ExitStack

    def start_service(self):
        port = free_port()
        command = [sys.executable, "-m", "benchmarks.service", port]
        service = self._running.enter_context(Program(command, self.gateway.folder / "services.out"))
        service.wait_for(lambda: listening(port))
        return port, service


@contextmanager
def running_rig(cluster):
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        gateway = running.enter_context(
            Installation(running.enter_context(new_store(folder / "home", cluster)), folder)
        )
        gateway.variables["REACH_INLINE"] = "true"
        gateway.apply(
            {"agents": [{"name": "agent"}], "grants": [{"subject": "agent", "action": "*", "resource": "*/*"}]}
        )
        key = gateway.start().key("agent")
        print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
        yield Rig(gateway, key, running)
