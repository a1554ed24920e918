"""Two servers, two workers and beat, on a PostgreSQL and a Redis of their own."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.installation import Installation, new_store
from tests.support.programs import free_port

SERVERS, WORKERS = ["web-1", "web-2"], ["worker-1", "worker-2"]
LEASE_SECONDS = 4


class Cluster(Installation):
    def __init__(self, store, folder):
        super().__init__(store, folder)
        self.ports = {name: free_port() for name in SERVERS}
        self.urls = [f"http://127.0.0.1:{port}" for port in self.ports.values()]

    def launch(self, *names):
        for name in names:
            command = ("serve", "--port", self.ports[name]) if name in SERVERS else name.split("-")[:1]
            self.spawn(name, *command)
        for name in names:
            self.programs[name].wait_for(lambda name=name: self._is_up(name), 180)

    def calls_from(self, name, port):
        """Whether that process has the loopback connection that comes from this port."""
        table = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
        sockets = {f"socket:[{row[9]}]" for row in table if row[1].endswith(f":{port:04X}")}
        for descriptor in Path(f"/proc/{self.programs[name].process.pid}/fd").glob("*"):
            with suppress(OSError):
                if os.readlink(descriptor) in sockets:
                    return True
        return False

    def _is_up(self, name):
        if name not in SERVERS:
            return any(words in self.programs[name].output() for words in ("calls at once", "Beat is scheduling"))
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{self.ports[name]}/healthz", trust_env=False, verify=False).is_success
        return False


@contextmanager
def run_cluster(folder):
    with new_store(folder / "home", cluster=True) as store, Cluster(store, folder) as cluster:
        cluster.variables |= {
            "REACH_INLINE": "true",
            "REACH_LEASE_SECONDS": str(LEASE_SECONDS),
            # Few, so that a queue builds up in Redis for a fault to lose.
            "REACH_WORKER_THREADS": "6",
        }
        yield cluster
