"""Agent-Reach, FastMCP and tuned ContextForge, in turn against the same local service.

python -m benchmarks.peers [--contestants rest fastmcp] [--rows 0x20 0xsteady] [--rounds 3] [--seconds 2] [--workers 2]
"""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import orders, processes
from benchmarks.contestants import Contestant, Entrance, Rival
from benchmarks.peers import environments, report
from benchmarks.peers.report import NAMES, Footprint, Row
from benchmarks.peers.servers import ContextForge, FastMcp
from benchmarks.rig import new_rig, running_service
from benchmarks.tables import print_machine, progress
from benchmarks.traffic import closed_loop, steady
from tests.support.mcp import MODERN, REVISIONS

ROWS = [Row(delay, connections) for delay in (0, 35) for connections in (1, 20, 200, None)]
PACKAGES = {"fastmcp": "fastmcp", "contextforge": "mcp-contextforge-gateway"}
IDLE_SECONDS = 3
# A steady rate is at most this share of what the contestant can serve.
STEADY_SHARE = 1 / 3


def read_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--contestants", nargs="+", choices=list(NAMES)[1:], default=list(NAMES)[1:])
    add("--rows", nargs="+", type=Row.parse, default=ROWS, metavar="MSxCONNECTIONS", help="such as 35x20 or 0xsteady")
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=2, help="of each run; a steady one takes twice that")
    add("--rate", type=float, default=100, help="the most calls a second in a steady run")
    add("--workers", type=int, default=1, help="with more than one, Agent-Reach runs on PostgreSQL and Redis")
    add("--cluster", action="store_true", help="PostgreSQL and Redis even with one worker")
    add("--write", action="store_true", help="POST instead of GET")
    add("--revision", choices=REVISIONS, default=MODERN, help="of MCP")
    add("--no-encoder", dest="encoder", action="store_false", help="do without Agent-Reach's search model")
    add("--no-memory", dest="memory", action="store_false", help="leave out the idle memory")
    add("--python312", default="python3.12", metavar="PROGRAM", help="for ContextForge")
    return parser.parse_args()


class Field:
    """The service and the contestants, all running until `running` closes."""

    def __init__(self, options, running):
        self.options, self.running = options, running
        self.tools = {
            row.delay_ms: orders.Tool(row.delay_ms, "POST" if options.write else "GET") for row in options.rows
        }
        self.quickest = self.tools[min(self.tools)]
        self.folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        self.port, _ = running.enter_context(running_service(self.folder))
        self.contestants, self.servers, self.footprints = {"direct": Contestant(self.port)}, {}, {}

    def add_agent_reach(self):
        if self.options.encoder and self.options.memory:
            with ExitStack() as briefly:
                self._note_idle(report.WITHOUT_ENCODER, *self._start_agent_reach(briefly, encoder=False))
        rig, entrances = self._start_agent_reach(self.running, self.options.encoder)
        self._add(report.AGENT_REACH if self.options.encoder else report.WITHOUT_ENCODER, rig, entrances)

    def add_peer(self, name, kind, python):
        peer = kind(python, self.folder / name, self.options.workers)
        self.running.callback(peer.stop)
        peer.set_up(self.port, self.tools.values())
        self._add(NAMES[name], peer, {name: Rival(self.port, peer, self.options.revision)})

    def _start_agent_reach(self, running, encoder):
        rig = running.enter_context(new_rig(self.options.cluster or self.options.workers > 1, encoder))
        rig.gateway.apply(orders.manifest(self.port, self.tools.values()))
        rig.start(self.options.workers)
        ways = {"rest": orders.over_rest, "mcp": partial(orders.over_mcp, revision=self.options.revision)}
        return rig, {name: Entrance(self.port, rig, ways[name]) for name in ways if name in self.options.contestants}

    def _add(self, label, server, contestants):
        self._note_idle(label, server, contestants)
        self.servers[label] = server
        self.contestants |= contestants

    def _note_idle(self, label, server, contestants):
        """After a few calls, since each loads some of its code only for the first."""
        for contestant in contestants.values():
            load = partial(closed_loop, connections=2 * self.options.workers, seconds=0)
            contestant.measure(self.quickest, load).run.all_succeeded()
        progress(f"{label} is up, as process {' '.join(map(str, server.pids))}")
        if self.options.memory:
            before = processes.cpu_seconds(server.pids)
            time.sleep(IDLE_SECONDS)
            busy = (processes.cpu_seconds(server.pids) - before) / IDLE_SECONDS
            self.footprints[label] = Footprint(processes.memory_mb(server.pids), busy)


def compete(field, options):
    """The contestants take turns within each row of each round, so that a drift in the machine's speed hits all."""
    rates, results = {}, defaultdict(list)
    for name, contestant in field.contestants.items():
        warm_up = contestant.measure(field.quickest, partial(closed_loop, connections=20, seconds=1))
        rates[name] = max(1, min(options.rate, int(STEADY_SHARE * warm_up.per_second)))
    for number in range(options.rounds):
        for row in options.rows:
            for name, contestant in list(field.contestants.items())[:: -1 if number % 2 else 1]:
                seconds = options.seconds / (4 if name == "direct" else 1)
                if row.connections:
                    load = partial(closed_loop, connections=row.connections, seconds=seconds)
                else:
                    load = partial(steady, per_second=rates[name], seconds=2 * seconds)
                results[row, name].append(result := contestant.measure(field.tools[row.delay_ms], load))
                progress(f"Round {number + 1}, {row}, {name}: {result.per_second:,.0f} calls/s")
    return report.Results(results, rates)


def main():
    options = read_options()
    chosen, pythons = options.contestants, {}
    if "contextforge" in chosen:
        pythons["contextforge"] = environments.environment("contextforge", environments.python_312(options.python312))
    if "fastmcp" in chosen:
        pythons["fastmcp"] = environments.environment("fastmcp", Path(sys.executable).resolve())
    with ExitStack() as running:
        field = Field(options, running)
        if "rest" in chosen or "mcp" in chosen:
            field.add_agent_reach()
        for name, kind in (("fastmcp", FastMcp), ("contextforge", ContextForge)):
            if name in pythons:
                field.add_peer(name, kind, pythons[name])
        results = compete(field, options)
        for label, footprint in field.footprints.items():
            if server := field.servers.get(label):
                footprint.after_mb = processes.memory_mb(server.pids)
    versions = [f"{NAMES[name]} {environments.locked_version(name, PACKAGES[name])}" for name in pythons]
    print_machine(f"workers: {options.workers}", f"MCP {options.revision}", *versions)
    report.print_all(results, field.footprints)


if __name__ == "__main__":
    main()
