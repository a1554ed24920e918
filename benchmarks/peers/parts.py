"""The comparisons that are made, and how the contestants of one are started and take turns."""

import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks import orders, processes
from benchmarks.contestants import Contestant, Entrance, Rival
from benchmarks.peers import environments, report
from benchmarks.peers.environments import Unavailable
from benchmarks.peers.report import AGENT_REACH, NAMES, OURS, Footprint, Row
from benchmarks.peers.servers import ContextForge, FastMcp, Toolbox
from benchmarks.rig import new_rig, running_service
from benchmarks.tables import progress
from benchmarks.traffic import closed_loop, steady

PEERS = {"fastmcp": FastMcp, "toolbox": Toolbox, "contextforge": ContextForge}
IDLE_SECONDS = 2
# A steady rate is at most this share of what the contestant can serve.
STEADY_SHARE = 1 / 3
# These answer thousands of calls a second, so a share of the run's time is enough.
TIME_SHARES = {"direct": 1 / 4, "toolbox": 1 / 2}


@dataclass(frozen=True)
class Part:
    title: str
    rows: str
    contestants: tuple
    # By contestant and measure: the least for calls a second over a peer's, and the most for the others.
    targets: dict = field(default_factory=dict)
    cluster: bool = False
    workers: int = 1
    inline: bool = True
    memory: bool = False


PARTS = {
    "embedded": Part(
        "One embedded process",
        rows="0x20 0x200 0x20w 0x200w 0x1 0xsteady",
        contestants=(*OURS, *PEERS),
        targets={
            ("fastmcp", "reads"): 2,
            ("fastmcp", "writes"): 1.7,
            ("fastmcp", "added"): 1,
            ("rest", "tail"): 2.5,
            ("mcp", "tail"): 2.5,
            ("contextforge", "reads"): 7,
            ("contextforge", "added"): 0.25,
        },
        memory=True,
    ),
    "cluster": Part(
        "Two workers each, and Agent-Reach on PostgreSQL and Redis",
        rows="0x20 0x200",
        contestants=(*OURS, "fastmcp", "contextforge"),
        targets={("fastmcp", "reads"): 1},
        cluster=True,
        workers=2,
        memory=True,
    ),
    "broker": Part(
        "Every call through the broker",
        rows="0x20",
        contestants=("rest", "earlier"),
        targets={("earlier", "reads"): 2, ("earlier", "writes"): 2},
        cluster=True,
        inline=False,
    ),
    "sql": Part("A PostgreSQL tool", rows="sqlx20 sqlx1", contestants=("mcp", "toolbox")),
}


class Contest:
    """The service and one part's contestants, all running until `running` closes."""

    def __init__(self, part, options, running):
        self.part, self.options, self.running = part, options, running
        self.rows = options.rows or [Row.parse(row) for row in part.rows.split()]
        self.tools = list(dict.fromkeys(row.tool for row in self.rows))
        self.folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        self.port, _ = running.enter_context(running_service(self.folder))
        self.postgres = running.enter_context(orders.running_database()) if self.rows[0].is_sql else None
        self.contestants = {} if self.postgres else {"direct": Contestant(self.port)}
        self.servers, self.footprints = {}, {}

    def add_agent_reach(self, names):
        rig = self._start_gateway()
        ways = {"rest": orders.over_rest, "mcp": partial(orders.over_mcp, revision=self.options.revision)}
        self._add(AGENT_REACH, rig, {name: Entrance(self.port, rig, ways[name]) for name in names})

    def add_earlier(self):
        checkout = self.options.against or environments.export_release(self.folder / "release")
        try:
            rig = self._start_gateway(checkout.resolve())
        except AssertionError as error:
            raise Unavailable(f"it does not start here: {str(error).strip().splitlines()[-1]}") from error
        self._add(NAMES["earlier"], rig, {"earlier": Entrance(self.port, rig, orders.over_rest)})

    def add_peer(self, name):
        executable = environments.install(name, self.options.python312)
        peer = PEERS[name](executable, self.folder / name, self.part.workers)
        self.running.callback(peer.stop)
        peer.set_up(self.tools, self.port, self.postgres)
        self._add(NAMES[name], peer, {name: Rival(self.port, peer, self.options.revision)})

    def _start_gateway(self, checkout=None):
        rig = self.running.enter_context(new_rig(self.part.cluster, self.options.encoder, checkout))
        if not self.part.inline:
            rig.gateway.variables["REACH_INLINE"] = "false"
        rig.gateway.apply(
            orders.sql_manifest(self.postgres) if self.postgres else orders.manifest(self.port, self.tools)
        )
        return rig.start(self.part.workers)

    def _add(self, label, server, contestants):
        """Make a few calls first, since each server loads some of its code only for the first."""
        for contestant in contestants.values():
            load = partial(closed_loop, connections=2 * self.part.workers, seconds=0)
            contestant.measure(self.tools[0], load).run.all_succeeded()
        progress(f"{label} is up, as process {' '.join(map(str, server.pids))}")
        self.servers[label] = server
        self.contestants |= contestants

    def note_idle_memory(self):
        before = {label: processes.cpu_seconds(server.pids) for label, server in self.servers.items()}
        time.sleep(IDLE_SECONDS)
        for label, server in self.servers.items():
            busy = (processes.cpu_seconds(server.pids) - before[label]) / IDLE_SECONDS
            self.footprints[label] = Footprint(processes.memory_mb(server.pids), busy)

    def compete(self):
        """The contestants take turns within each row of each round, so that a drift in the machine's speed hits all."""
        rates, results = {}, defaultdict(list)
        for name, contestant in self.contestants.items():
            warm_up = partial(closed_loop, connections=20, seconds=self._seconds(name) / 2)
            capacity = contestant.measure(self.tools[0], warm_up).per_second
            rates[name] = max(1, min(self.options.rate, int(STEADY_SHARE * capacity)))
        for number in range(self.options.rounds):
            for row in self.rows:
                for name in self._entered(row)[:: -1 if number % 2 else 1]:
                    if row.connections:
                        load = partial(closed_loop, connections=row.connections, seconds=self._seconds(name))
                    else:
                        load = partial(steady, per_second=rates[name], seconds=2 * self._seconds(name))
                    results[row, name].append(result := self.contestants[name].measure(row.tool, load))
                    progress(f"Round {number + 1}, {row}, {name}: {result.per_second:,.0f} calls/s")
        for label, footprint in self.footprints.items():
            footprint.after_mb = processes.memory_mb(self.servers[label].pids)
        return report.Results(results, rates)

    def _seconds(self, name):
        return self.options.seconds * TIME_SHARES.get(name, 1)

    def _entered(self, row):
        """Leave out the runs that would tell nothing. Toolbox treats a write as it does a read."""
        needless = {"direct": not row.shows_latency, "toolbox": row.is_write or not row.connections}
        return [name for name in self.contestants if not needless.get(name)]


def run(part, options, notes):
    """Print the part's figures, and return its ratios. A contestant that cannot run here is added to `notes`."""
    chosen = [name for name in part.contestants if name in options.contestants]
    with ExitStack() as running:
        contest = Contest(part, options, running)
        for name in chosen:
            try:
                if name == "earlier":
                    contest.add_earlier()
                elif name in PEERS:
                    contest.add_peer(name)
            except Unavailable as reason:
                notes.append(f"{part.title}. {NAMES[name]} is skipped, because {reason}.")
        if ours := [name for name in chosen if name in OURS]:
            contest.add_agent_reach(ours)
        if part.memory:
            contest.note_idle_memory()
        results = contest.compete()
    print(f"\n## {part.title}")
    report.print_figures(results, contest.footprints)
    return list(report.measures(results, contest.footprints, part.targets))
