"""Verifies the history: all of it on request, and a part at a time in the background."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from django.db import transaction
from django.utils import timezone

from audit import chain, sealing
from audit.checkpoints import compare_with_file
from audit.faults import Fault, faults_at_ends, faults_between
from audit.models import Verification

MAX_FAULTS_KEPT = 20
# Each background run checks up to this many new entries and as many old ones: a few seconds' work.
SLICE = 20_000


@dataclass
class Report:
    first: int
    last: int
    # The earliest ones.
    faults: list[Fault] = field(default_factory=list)
    fault_count: int = 0
    checkpoints: int = 0

    def add(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self.fault_count += 1
            self.faults = sorted([*self.faults, fault], key=lambda each: each.position)[:MAX_FAULTS_KEPT]

    @property
    def problem(self) -> str:
        more = f" Faults in all: {self.fault_count}." if self.fault_count > 1 else ""
        return f"{self.faults[0]}{more}" if self.faults else ""


def verify(checkpoint_files: Sequence[Path] = ()) -> Report:
    """Seal what is pending and check every entry. A failure raises an alert."""
    report = _begin()
    report.add(faults_between(report.first - 1, report.last))
    for path in checkpoint_files:
        for count, faults in compare_with_file(path):
            report.checkpoints += count
            report.add(faults)
    now = timezone.now()
    _store(checked_at=now, completed_at=now, newest=report.last, revisited=0, problem=report.problem)
    if report.problem:
        sealing.alert(report.problem)
    return report


def verify_some() -> Report:
    """Check what is new, and the next part of what was checked before, so that every entry's turn comes round."""
    report, state, now = _begin(), current_state(), timezone.now()
    newest = min(max(state.newest, report.first - 1), report.last)
    revisited = min(max(state.revisited, report.first - 1), newest)
    old_end, new_end = min(revisited + SLICE, newest), min(newest + SLICE, report.last)
    report.add(faults_between(revisited, old_end))
    report.add(faults_between(newest, new_end))
    progress = {"revisited": 0, "completed_at": now} if old_end == newest else {"revisited": old_end}
    # A fault in a part that this run did not visit still stands.
    saw_everything = revisited < report.first and old_end == newest and new_end == report.last
    problem = report.problem if report.problem or saw_everything else state.problem
    _store(checked_at=now, newest=new_end, problem=problem, **progress)
    if report.problem:
        sealing.alert(report.problem)
    return report


def current_state() -> Verification:
    return Verification.objects.filter(pk=1).first() or Verification(pk=1)


def _begin() -> Report:
    sealing.seal()
    head = chain.current_head()
    trusted = chain.is_trusted(head)
    report = Report(head.pruned_position + 1, head.position) if trusted else Report(1, chain.last_position())
    report.add(faults_at_ends(head))
    return report


def _store(**state: object) -> None:
    with transaction.atomic():
        Verification.objects.update_or_create(pk=1, defaults=state)
