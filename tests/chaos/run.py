"""Sends errands to a cluster while breaking it, and gathers the evidence."""

import itertools
import random
import threading
import time
from collections import Counter
from contextlib import suppress

from tests.chaos import bank as banking
from tests.chaos.callers import KINDS, Doors, Errand, Notes
from tests.chaos.cluster import SERVERS, WORKERS, run_cluster
from tests.chaos.faults import FAULTS, Saboteur
from tests.chaos.judge import Evidence, Row
from tests.support.programs import wait_until

CALLERS = 32
SETTLE_SECONDS = 60


class Traffic:
    """Errands in an order that the seed fixes, started at most `rate` times a second."""

    def __init__(self, seed, rate, doors, bank):
        self.notes = Notes()
        self._seed, self._doors, self._bank, self._gap = seed, doors, bank, 1 / rate
        self._kinds = enumerate(shuffled_rounds(list(Counter(KINDS).elements()), random.Random(seed)))
        self._turn, self._stopping = threading.Lock(), threading.Event()
        self._threads = [threading.Thread(target=self._run_errands, daemon=True) for _ in range(CALLERS)]

    def calls(self):
        """Accepted so far, not counting refusals, repeats or the steps of workflows."""
        return len({told.task_id for told in self.notes.told.copy()} - {None})

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, error_type, *_):
        self._stopping.set()
        for thread in () if error_type else self._threads:
            thread.join()

    def _run_errands(self):
        while True:
            with self._turn:
                if self._stopping.wait(self._gap):
                    return
                number, kind = next(self._kinds)
            Errand(f"{kind}-{number}", self._seed, self._doors, self._bank, self.notes).run(kind)


def shuffled_rounds(items, chance):
    return itertools.chain.from_iterable(chance.sample(items, len(items)) for _ in itertools.count())


def run_chaos(folder, seed, calls, rate, say=lambda text: None):
    """Goes on until `calls` have been accepted and every fault has struck. Logs are left in `folder`."""
    bank = banking.Bank(seed)
    try:
        with run_cluster(folder) as cluster:
            cluster.apply(banking.manifest(bank.url))
            cluster.run("user", "ann", "--role", "admin")
            doors = Doors(cluster.urls, cluster.key("teller"), cluster.run("key", "--user", "ann").stdout.strip())
            cluster.launch(*SERVERS, *WORKERS, "beat")
            with Traffic(seed, rate, doors, bank) as traffic:
                faults = _break_things(cluster, bank, traffic, random.Random(f"faults {seed}"), calls, rate, say)
            return _gather(cluster, bank, traffic.notes, faults)
    finally:
        bank.stop()


def _break_things(cluster, bank, traffic, chance, calls, rate, say):
    saboteur, faults = Saboteur(cluster, bank, chance), Counter()
    for fault in shuffled_rounds(FAULTS, random.Random(chance.random())):
        if traffic.notes.surprises or (len(faults) == len(FAULTS) and traffic.calls() >= calls):
            return faults
        # Often too short to have recovered from the last fault, so that their effects overlap.
        calm_until = len(traffic.notes.errands) + chance.uniform(0.5, 3) * rate
        wait_until(lambda until=calm_until: len(traffic.notes.errands) >= until, 300, "errands to end")
        say(f"{traffic.calls():>7,} calls  {fault}")
        try:
            getattr(saboteur, fault)()
            faults[fault] += 1
        except AssertionError as error:  # The ledger may say more about why.
            traffic.notes.surprises.append(f"{fault}: {error!r}")
    return faults


def _gather(cluster, bank, notes, faults):
    def settled():
        time.sleep(0.3)
        return not cluster.rows("SELECT 1 FROM calls_call WHERE finished_at IS NULL")

    with suppress(AssertionError):  # The judge names those that are left.
        wait_until(settled, SETTLE_SECONDS)
    ended = [name for name, program in cluster.programs.items() if program.process.poll() is not None]
    notes.surprises += [f"{name} ended by itself" for name in ended]
    verified = cluster.run("audit", "verify", check=False)
    return Evidence(
        ledger=bank.ledger,
        states=bank.states,
        notes=notes,
        rows=[Row(*row) for row in cluster.rows("SELECT task_id, request_id, capability, status FROM calls_call")],
        entries=cluster.rows("SELECT task_id, status FROM audit_entry WHERE kind = 'call' AND position IS NOT NULL"),
        chain_fault="" if "are intact" in verified.stdout else verified.stdout + verified.stderr,
        faults=faults,
    )
