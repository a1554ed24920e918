"""Schedules after a restore."""

from django.utils import timezone

from routing.workflows.schedules import runs
from routing.workflows.schedules.controls import first_tick
from routing.workflows.schedules.models import Run, Schedule


def skip_passed_ticks() -> list[str]:
    """They may have run in the time that was lost, so none is caught up on. Gives the schedules that had any."""
    now, behind = timezone.now(), []
    for schedule in Schedule.objects.order_by("name"):
        if schedule.next_at and schedule.next_at <= now:
            runs.note_omitted(schedule, schedule.next_at, Run.Omitted.MISSED)
            schedule.next_at, schedule.not_before, schedule.done_until = first_tick(schedule), None, now
            schedule.save(update_fields=["next_at", "not_before", "done_until"])
            behind.append(schedule.name)
    return behind
