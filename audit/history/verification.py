"""Verifies the history: all of it for a command, in steps for the console, and a part at a time in the background.

Each kind of check replaces the stored faults of the part that it has looked at. So a fault stays until its part has
been checked again, and no longer.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from audit.alerts import Condition
from audit.history import chain, checkpoints, sealing
from audit.history.faults import Fault, faults_at_ends, walk
from audit.models import Alert, FoundFault, RequestedCheck, Verification
from reach_base.store import statements

# A report holds only this many, so that a check takes constant memory. All of them are stored.
MAX_FAULTS_KEPT = 20
# Each background run checks up to this many new entries and as many old ones: a few seconds' work.
SLICE = 20_000
# A requested check pauses after each step, which leaves time for calls and lets the process stop promptly.
STEP_SECONDS = 2
PAUSE_SECONDS = 1
# After this long, a step's process is taken to have died, and another carries on.
STEP_LEASE = timedelta(seconds=30)

Part = FoundFault.Part


@dataclass
class Report:
    """What one check has found."""

    first: int
    last: int
    began_at: datetime
    on_fault: Callable[[Fault], object] | None = None
    # The earliest ones.
    faults: list[Fault] = field(default_factory=list)
    fault_count: int = 0
    checkpoints: int = 0

    def add(self, faults: list[Fault]) -> None:
        self.fault_count += len(faults)
        self.faults = sorted([*self.faults, *faults], key=lambda each: each.position)[:MAX_FAULTS_KEPT]
        if self.on_fault:
            for fault in faults:
                self.on_fault(fault)

    @property
    def problem(self) -> str:
        return _summary(self.faults[0].text, self.fault_count) if self.faults else ""


def verify(checkpoint_files: Sequence[Path] = (), on_fault: Callable[[Fault], object] | None = None) -> Report:
    """Seal what is pending and check every entry. A fault raises an alert, and is given to `on_fault` at once."""
    report = _begin(on_fault)
    _check(report, report.first - 1, report.last)
    _check_checkpoints(report, checkpoint_files)
    _finish_full_check(report, report.began_at, report.last)
    return report


def verify_some() -> Report:
    """Check what is new, and the next part of what was checked before, so that in time every entry is reached."""
    report, state = _begin(), current_state()
    newest = min(max(state.newest, report.first - 1), report.last)
    revisited = min(max(state.revisited, report.first - 1), newest)
    old_end, new_end = min(revisited + SLICE, newest), min(newest + SLICE, report.last)
    _check(report, revisited, old_end)
    _check(report, newest, new_end)
    _check_checkpoints_if_in_doubt(report)
    round_began_at = report.began_at if revisited < report.first else state.round_began_at
    progress: dict[str, object] = {"revisited": old_end if old_end < newest else 0, "round_began_at": round_began_at}
    if old_end == newest and new_end == report.last:
        progress |= {"completed_at": timezone.now(), "all_checked_since": round_began_at}
    _finish(report, newest=new_end, **progress)
    return report


def request_check(actor: str) -> bool:
    """Ask for a check of everything, which `continue_requested_check` makes. False if one is already under way."""
    with transaction.atomic():
        RequestedCheck.objects.exclude(finished_at=None).delete()
        return statements.insert(RequestedCheck(requested_by=actor, requested_at=timezone.now()))


def continue_requested_check() -> None:
    """Take the next step of the requested check, if there is one and no other process has it."""
    now = timezone.now()
    free = RequestedCheck.objects.filter(finished_at=None).exclude(held_until__gt=now)
    if (check := free.first()) is None:
        return
    as_found = {"requested_at": check.requested_at, "reached": check.reached, "finished_at": None}
    with transaction.atomic():
        if not free.filter(**as_found).update(held_until=now + STEP_LEASE):
            return
    report, stop_at = _begin(), time.monotonic() + STEP_SECONDS
    reached = max(check.reached, report.first - 1)
    # What is written after the first step is left to the background, or under load this might never end.
    last = report.last if check.last is None else min(check.last, report.last)
    for position in _checking(report, reached, last):
        reached = position
        if time.monotonic() > stop_at:
            break
    progress: dict[str, object] = {"first": report.first, "reached": reached, "last": last, "held_until": None}
    is_last_step = reached >= last
    failure = ""
    try:
        if is_last_step:
            _check_checkpoints(report, checkpoints.configured_files())
    except OSError as error:
        failure = f"The checkpoints cannot be read: {error}"
    with transaction.atomic():
        if is_last_step and not failure:
            _finish_full_check(report, check.requested_at, last)
        elif is_last_step or not current_state().problem:
            # The first fault raises an alert at once. The rest wait for the end, or each step would raise another.
            _finish(report)
        finished = {"finished_at": timezone.now(), "failure": failure} if is_last_step else {}
        # A step that outlasted its lease still counts, unless another has got further.
        RequestedCheck.objects.filter(**as_found).update(**progress, **finished)


def current_state() -> Verification:
    return Verification.objects.filter(pk=1).first() or Verification(pk=1)


def standing_faults() -> QuerySet[FoundFault]:
    return FoundFault.objects.order_by("position", "pk")


def _begin(on_fault: Callable[[Fault], object] | None = None) -> Report:
    """Seal what is pending, and check the two ends of the chain."""
    began_at = timezone.now()
    sealing.seal()
    head = chain.current_head()
    first, last = (head.pruned_position + 1, head.position) if chain.is_trusted(head) else (1, chain.last_position())
    report = Report(first, last, began_at, on_fault)
    _record(report, Part.ENDS, list(faults_at_ends(head)))
    _forget(report, FoundFault.objects.filter(part=Part.ENDS))
    _forget(report, FoundFault.objects.filter(part=Part.ENTRIES).exclude(position__range=(first, last)))
    return report


def _check(report: Report, after: int, end: int) -> None:
    for _ in _checking(report, after, end):
        pass


def _checking(report: Report, after: int, end: int) -> Iterator[int]:
    """Check the entries after one position and up to another. Yields the position reached after each batch."""
    for reached, faults in walk(after, end):
        _record(report, Part.ENTRIES, faults, lowest=after + 1)
        _forget(report, FoundFault.objects.filter(part=Part.ENTRIES, position__range=(after + 1, reached)))
        yield (after := reached)


def _check_checkpoints(report: Report, files: Sequence[Path]) -> None:
    """Compare with checkpoints. Only they can clear what they showed: a rollback looks whole in itself."""
    configured = checkpoints.configured_files()
    for path in files:
        for count, faults in checkpoints.compare_with_file(path):
            report.checkpoints += count
            _record(report, Part.CONFIGURED_FILE if path in configured else Part.GIVEN_FILE, faults)
    if set(configured) <= set(files):
        _forget(report, FoundFault.objects.filter(part=Part.CONFIGURED_FILE))
    if set(files) - set(configured):
        _forget(report, FoundFault.objects.filter(part=Part.GIVEN_FILE))


def _check_checkpoints_if_in_doubt(report: Report) -> None:
    """Read the whole configured file only if its last line disagrees, or it has shown a fault. It grows for ever."""
    # `keep_checkpoint` logs a file that cannot be read, and that must not stop the entries being checked.
    with suppress(OSError):
        files = checkpoints.configured_files()
        if any(map(checkpoints.last_disagrees, files)) or FoundFault.objects.filter(part=Part.CONFIGURED_FILE).exists():
            _check_checkpoints(report, files)


def _record(report: Report, part: Part, faults: list[Fault], lowest: int = 0) -> None:
    """Report and store faults. One with no usable position goes to `lowest`, where the next check replaces it."""
    if not faults:
        return
    report.add(faults)
    now = timezone.now()
    found = [
        FoundFault(part=part, position=max(each.position, lowest), text=text, entry_id=each.entry_id, seen_at=now)
        for text, each in {fault.text: fault for fault in faults}.items()
    ]
    with transaction.atomic():
        FoundFault.objects.bulk_create(
            found, update_conflicts=True, unique_fields=["text"], update_fields=["part", "position", "seen_at"]
        )


def _forget(report: Report, checked: QuerySet[FoundFault]) -> None:
    """Remove those that this check did not find again. One that another check has found meanwhile stays."""
    gone = checked.filter(seen_at__lt=report.began_at)
    if gone.exists():
        with transaction.atomic():
            gone.delete()


def _finish_full_check(report: Report, began_at: datetime, last: int) -> None:
    _finish(report, completed_at=timezone.now(), all_checked_since=began_at, newest=last, revisited=0)


def _finish(report: Report, **state: object) -> None:
    """Store the check's progress with a summary of the faults that stand, and alert if it found any."""
    with transaction.atomic():
        # Taken first, so that checks which end together each see the other's faults.
        Verification.objects.select_for_update().get_or_create(pk=1)
        first = standing_faults().first()
        problem = _summary(first.text, FoundFault.objects.count()) if first else ""
        Verification.objects.filter(pk=1).update(checked_at=timezone.now(), problem=problem, **state)
    if report.problem:
        sealing.alert(problem or report.problem)


def _summary(first_fault: str, count: int) -> str:
    return f"{first_fault} Faults in all: {count}." if count > 1 else first_fault


def _stored_fault() -> list[Alert]:
    problem = current_state().problem
    return [sealing.fault_alert(problem)] if problem else []


def _verified_since(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
    """The alerts that a later full check has disproved. Nothing less does: sealing and pruning store no faults."""
    state = current_state()
    if state.problem or state.all_checked_since is None:
        return alerts.none()
    return alerts.filter(seen_at__lt=state.all_checked_since)


FAULTY_HISTORY = Condition(("failed_verification",), _verified_since, _stored_fault)
