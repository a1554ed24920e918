"""Puts one load on one contestant, and checks what it answered against the service's count and the history."""

import math
import time
from dataclasses import dataclass

from benchmarks import orders, processes
from benchmarks.rig import requests_seen, require_count
from benchmarks.tables import progress
from benchmarks.traffic import Run, closed_loop

# The gateway notes that callers have heard their writes' outcomes in batches this far apart, outside the history.
RECEIPT_SECONDS = 0.25


@dataclass(frozen=True)
class Result:
    run: Run
    cpu_seconds: float = 0
    # What was left to do in the background after the last reply.
    backlog_seconds: float = 0
    repeats: int = 0

    @property
    def per_second(self):
        return self.run.successes / (self.run.seconds + self.backlog_seconds)

    @property
    def cpu_ms(self):
        return 1000 * self.cpu_seconds / (self.run.successes or math.nan)


class Contestant:
    """Calls the service directly. Subclasses call it through a gateway."""

    def __init__(self, service_port):
        self.service_port = service_port

    def measure(self, tool, load):
        if isinstance(tool, orders.SqlTool):
            # The database keeps no count of its requests.
            return self._run(tool, load)
        before = requests_seen(self.service_port).total()
        result = self._run(tool, load)
        seen = requests_seen(self.service_port).total() - before
        require_count("requests at the service", seen, [result.run], result.repeats)
        if result.repeats:
            progress(f"The gateway made {result.repeats} attempts beyond its calls' first.")
        return result

    def _run(self, tool, load):
        return Result(load(*orders.direct(self.service_port, tool)).all_succeeded())


class Entrance(Contestant):
    """One way into Agent-Reach."""

    def __init__(self, service_port, rig, traffic):
        super().__init__(service_port)
        self._rig, self._traffic = rig, traffic
        self._pids = rig.pids + rig.database_pids()

    def _run(self, tool, load):
        earlier = self._rig.newest_entry()
        with self._rig.recording() as runs:
            before = processes.cpu_seconds(self._pids)
            runs.append(load(*self._traffic(self._rig.gateway.port, self._rig.key, tool)))
            answered = processes.cpu_seconds(self._pids)
            time.sleep(RECEIPT_SECONDS)
            self._rig.drain()
            drained = processes.cpu_seconds(self._pids)
        # By the clock, most of the wait is the sealer and its followers sleeping until their next turn.
        return Result(runs[0], drained - before, drained - answered, self._rig.repeats_since(earlier))


class Rival(Contestant):
    """A peer, whose failures are reported rather than fatal."""

    def __init__(self, service_port, peer, revision):
        super().__init__(service_port)
        self._peer, self._revision = peer, revision

    def _run(self, tool, load):
        before = processes.cpu_seconds(self._peer.pids)
        run = load(*self._peer.traffic(tool, self._revision))
        result = Result(run, processes.cpu_seconds(self._peer.pids) - before)
        if run.failures:
            # What it is still working on would slow the next contestant, and its own next run.
            progress(f"{len(run.failures)} calls failed, so it is restarted. The first: {run.failures[0]}")
            self._peer.start()
            closed_loop(*self._peer.traffic(tool, self._revision), connections=4, seconds=1)
        return result
