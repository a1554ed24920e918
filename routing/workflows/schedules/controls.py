"""What can be done to a schedule besides editing it: run now, pause, resume, and skip ticks after a restore."""

from django.db import transaction
from django.utils import timezone

from audit.history.entries import record_change
from reach_base.problems import InvalidInput, Problem, invalid
from registry.roles import Author
from registry.version import changing_registry
from routing.calls.errors import Refusal
from routing.workflows.schedules import runs
from routing.workflows.schedules.models import Run, Schedule, locked


def run_now(author: Author, schedule: Schedule) -> Run:
    """Start one run besides the ticks, even of a paused or disabled schedule. It may not overlap the last run."""
    author.require_admin()
    with transaction.atomic():
        schedule = _current(schedule)
        if call := runs.blocking_call(schedule):
            state = "must first be resolved" if call.finished else "has not ended"
            raise invalid(f"The last run, task {call.task_id}, {state}. Nothing was started.")
        try:
            run = runs.start(schedule, timezone.now(), author.name)
        except Refusal as refusal:
            # Raised outside, so that the refusal stays in the history.
            problem = Problem("", refusal.failure.message)
        else:
            record_change(author.name, f"schedule {schedule}", {}, {"run_now": run.task_id})
            return run
    raise InvalidInput(problem)


def set_paused(author: Author, schedule: Schedule, paused: bool) -> None:
    """Pause or resume. Pausing also stops a run that has not begun. Applying a manifest does not undo it."""
    author.require_admin()
    with changing_registry():
        schedule = _current(schedule)
        if paused == bool(schedule.paused_by):
            return
        schedule.paused_by = author.name if paused else ""
        if paused:
            schedule.withdraw_key()
        schedule.next_at, schedule.not_before = schedule.first_tick(), None
        schedule.save(update_fields=["paused_by", "key_id", "next_at", "not_before"])
        record_change(author.name, f"schedule {schedule}", {"paused": not paused}, {"paused": paused})


def _current(schedule: Schedule) -> Schedule:
    if current := locked(schedule.pk):
        return current
    raise invalid(f"Schedule {schedule} was deleted.")


def skip_passed_ticks() -> list[str]:
    """After a restore, skip the ticks that may have run in the lost time. Gives the schedules that had any."""
    now, behind = timezone.now(), []
    for schedule in Schedule.objects.order_by("name"):
        if schedule.next_at and schedule.next_at <= now:
            runs.note_omitted(schedule, schedule.next_at, Run.Omitted.MISSED)
            schedule.next_at, schedule.not_before, schedule.done_until = schedule.first_tick(), None, now
            schedule.save(update_fields=["next_at", "not_before", "done_until"])
            behind.append(schedule.name)
    return behind
