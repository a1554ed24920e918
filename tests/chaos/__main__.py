"""The long chaos run: `python -m tests.chaos --seed 7 --calls 10000`."""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from tests.chaos.judge import judge, shares
from tests.chaos.run import run_chaos

FINDINGS_SHOWN = 10


def report(evidence, verdict):
    yield "\nFaults"
    yield from (f"  {fault:<24}{count:>7,}" for fault, count in sorted(evidence.faults.items()))
    yield "Errands that ended as meant"
    yield from (f"  {kind:<24}{good:>7,} of {count:,}" for kind, (good, count) in shares(evidence).items())
    accepted = len({told.task_id for told in evidence.notes.told} - {None})
    yield f"Calls: {accepted:,} accepted, and {len(evidence.rows):,} with the steps of workflows"
    statuses = Counter(row.status for row in evidence.rows)
    yield from (f"  {status:<24}{count:>7,}" for status, count in statuses.most_common())
    applied = sum(line.applied for line in evidence.ledger)
    yield f"Ledger: {len(evidence.ledger):,} writes arrived, and {applied:,} were carried out"
    yield "Findings"
    for check, findings in verdict.items():
        yield f"  {check:<24}{len(findings):>7,}"
        yield from (f"    {finding}" for finding in findings[:FINDINGS_SHOWN])


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description="Break a cluster under traffic.")
    parser.add_argument("--seed", type=int, default=1, help="default: %(default)s")
    parser.add_argument("--calls", type=int, default=10_000, help="at least this many (default: %(default)s)")
    parser.add_argument("--rate", type=int, default=40, help="errands a second, at most (default: %(default)s)")
    options = parser.parse_args()
    if options.rate < 1:
        parser.error("--rate must be at least 1")
    folder, started = Path(tempfile.mkdtemp(prefix="reach-chaos-")), time.monotonic()
    print(f"Seed {options.seed}. Logs are in {folder}, and are kept if the run fails.", flush=True)
    try:
        evidence = run_chaos(folder, options.seed, options.calls, options.rate, partial(print, flush=True))
    except pytest.skip.Exception as missing:
        sys.exit(f"The chaos run cannot start: {missing.msg}.")
    verdict = judge(evidence)
    print(*report(evidence, verdict), sep="\n")
    if any(verdict.values()):
        sys.exit(f"FAILED. The logs are in {folder}.")
    shutil.rmtree(folder)
    print(f"Passed in {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
