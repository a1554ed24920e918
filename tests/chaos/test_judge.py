"""The judge passes a clean run, and each way of doctoring it draws the finding that it should."""

from collections import Counter
from dataclasses import replace

import pytest

from tests.chaos.bank import CAP, Line
from tests.chaos.callers import KINDS, Notes, Told
from tests.chaos.faults import FAULTS
from tests.chaos.judge import Evidence, Row, judge

# Task id, tool, ref, status, and whether the bank carried it out. The last two are steps of the run before them.
CALLS = [
    ("paid", "pay", "a", "success", True),
    ("declined", "pay", "b", "failed", False),
    ("lost", "pay", "c", "unknown", True),
    ("released", "pay_out", "d", "success", True),
    ("reserved", "reserve", "e", "success", True),
    ("again", "reserve", "e", "success", True),
    ("turned-down", "pay_out", "f", "rejected", None),
    ("run", "transfer", "g", "failed", None),
    ("taken", "debit", "g", "success", True),
    ("returned", "refund", "g", "success", True),
]


def line(task_id, **changes):
    _, tool, ref, _, applied = next(call for call in CALLS if call[0] == task_id)
    return replace(Line(tool, ref, 25, task_id, applied, at=2), **changes)


def told(task_id, **changes):
    _, tool, ref, status, _ = next(call for call in CALLS if call[0] == task_id)
    side_effect = {"success": None, "unknown": "unknown"}.get(status, "none")
    return replace(Told(f"{task_id}/1", tool, ref, task_id, status, side_effect), **changes)


@pytest.fixture
def evidence():
    repeats = [line("paid", applied=False, throttled=True), line("again", applied=False, replayed=True)]
    notes = Notes(
        told={told(call[0]) for call in CALLS[:-2]},
        amounts=dict.fromkeys("abcdefg", 25),
        meant={"e": 2},
        states={"e": "blocked"},
        approved_at={"released": 1},
        errands=[(kind, True) for kind in KINDS],
    )
    return Evidence(
        ledger=[line(call[0]) for call in CALLS if call[-1] is not None] + repeats,
        states={"e": "blocked"},
        notes=notes,
        rows=[Row(task_id, f"{task_id}/1", tool, status) for task_id, tool, _, status, _ in CALLS],
        entries=[(task_id, status) for task_id, _, _, status, _ in CALLS],
        chain_fault="",
        faults=Counter(FAULTS),
    )


def rewrite(evidence, task_id, **changes):
    evidence.ledger[evidence.ledger.index(line(task_id))] = line(task_id, **changes)


DOCTORINGS = [
    ("duplicated", "carried out 2 times", lambda run: run.ledger.append(line("paid", span="lost"))),
    ("duplicated", "carried out 2 times", lambda run: run.notes.meant.clear()),
    ("duplicated", "sent 2 times", lambda run: run.ledger.append(line("lost", applied=False))),
    ("duplicated", "became 2 tasks", lambda run: run.notes.told.add(told("lost", request_id="paid/1"))),
    ("unapproved", "without approval", lambda run: run.ledger.append(line("turned-down", applied=False))),
    ("unapproved", "without approval", lambda run: rewrite(run, "released", at=0)),
    ("unapproved", "not an amount", lambda run: rewrite(run, "released", amount=26)),
    (
        "unapproved",
        "not an amount",
        lambda run: (rewrite(run, "paid", amount=CAP + 1), run.notes.amounts.update(a=CAP + 1)),
    ),
    ("unrecorded", "has no call", lambda run: run.ledger.append(line("paid", span="stray", ref="b"))),
    ("unrecorded", "entries []", lambda run: run.entries.pop()),
    ("unrecorded", "entries ['success', 'failed']", lambda run: run.entries.append(("paid", "failed"))),
    ("misreported", "status='failed') was carried out", lambda run: rewrite(run, "declined", applied=True)),
    ("dropped", "was not carried out", lambda run: rewrite(run, "paid", applied=False)),
    ("dropped", "was not carried out", lambda run: rewrite(run, "again", applied=False, replayed=True)),
    ("dropped", "said to be blocked, and is active", lambda run: run.states.update(e="active")),
    ("misreported", "'none') was carried out", lambda run: run.notes.told.add(told("lost", side_effect="none"))),
    ("misreported", "recorded as unknown", lambda run: run.notes.told.add(told("lost", status="success"))),
    ("misreported", "was refused", lambda run: run.notes.told.add(replace(told("paid"), task_id=None))),
    ("unbalanced", "left ['debit']", lambda run: run.ledger.remove(line("returned"))),
    ("unbalanced", "left ['debit', 'refund']", lambda run: run.notes.told.add(told("run", status="success"))),
    ("unfinished", "has not ended", lambda run: run.rows.append(Row("stuck", "", "pay", "queued"))),
    ("unfinished", "is gone", lambda run: run.rows.pop(0)),
    ("unverified", "altered", lambda run: setattr(run, "chain_fault", "Entry 3 was altered.")),
    ("unexpected", "a 500", lambda run: run.notes.surprises.append("a 500")),
    ("untried", "kill_web never happened", lambda run: run.faults.pop("kill_web")),
    ("untried", "0 of 0", lambda run: run.notes.errands.pop()),
    ("untried", "1 of 3", lambda run: run.notes.errands.extend([("read", False)] * 2)),
]


def test_a_clean_run_passes(evidence):
    assert not any(judge(evidence).values())


@pytest.mark.parametrize(("check", "words", "doctor"), DOCTORINGS)
def test_a_doctored_run_fails(evidence, check, words, doctor):
    doctor(evidence)

    assert any(words in finding for finding in judge(evidence)[check])
