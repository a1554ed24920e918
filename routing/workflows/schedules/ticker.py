"""Starts the schedules that are due. Every server and worker does, and the lock on a schedule's row decides."""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

from django.db import Error as DatabaseError
from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from reach_base.times import timestamp
from routing.calls.errors import Refusal
from routing.calls.models import Call
from routing.workflows.schedules import alerts, runs
from routing.workflows.schedules.models import Run, Schedule, locked

logger = logging.getLogger(__name__)

TICK_SECONDS = 1
# The gate asks for these to be tried again. It says so of a pause too, but that is meant to stop things.
_TEMPORARY_REFUSALS = ("rate_limited", "service_busy", "overloaded")
# A limit that frees up in milliseconds should not fill the history with a refusal a second.
_SHORTEST_RETRY = timedelta(seconds=5)


def tick(now: datetime | None = None) -> None:
    """End the runs whose calls have ended, and start those that are due."""
    going_on = Call.objects.filter(pk=OuterRef("task_id"), finished_at=None)
    for schedule_id in list(Run.objects.filter(~Exists(going_on), ended_at=None).values_list("schedule", flat=True)):
        _with_lock(schedule_id, runs.settle)
    moment = now or timezone.now()
    due = Schedule.objects.filter(next_at__lte=moment).exclude(not_before__gt=moment).order_by("next_at")
    for schedule_id in list(due.values_list("pk", flat=True)):
        _with_lock(schedule_id, partial(_take_tick, now=now))


def _with_lock(schedule_id: int, step: Callable[[Schedule], None]) -> None:
    """Run the step under the schedule's lock. A fault in one schedule must not hold up the others."""
    try:
        with transaction.atomic():
            if schedule := locked(schedule_id):
                step(schedule)
    except DatabaseError:
        raise
    except Exception:
        logger.exception("Schedule %s failed, and will be tried again", schedule_id)
        if schedule := Schedule.objects.filter(pk=schedule_id).first():
            alerts.alert(schedule, alerts.FAILING, "has met an unexpected error, which is in the log")


def _take_tick(schedule: Schedule, now: datetime | None) -> None:
    """Run the latest of the ticks that have passed, if it is recent enough, and set the next."""
    now, first = now or timezone.now(), schedule.next_at
    if first is None or max(first, schedule.not_before or first) > now:
        return
    timing, catch_up = schedule.timing, timedelta(seconds=schedule.catch_up_sec)
    latest, following = timing.latest(max(first, now - catch_up), now), timing.after(now)
    if latest != first:
        runs.note_omitted(schedule, first, Run.Omitted.MISSED)
    if latest is None:
        alerts.alert(schedule, alerts.MISSED, f"missed its run of {timestamp(first)}, and it is too late to catch up")
    elif runs.blocking_call(schedule):
        runs.note_omitted(schedule, latest, Run.Omitted.SKIPPED)
    elif again := _offer(schedule, latest, now, min(following, latest + catch_up)):
        schedule.next_at, schedule.not_before = latest, again
        schedule.save(update_fields=["next_at", "not_before"])
        return
    schedule.next_at, schedule.not_before, schedule.done_until = following, None, now
    schedule.save(update_fields=["next_at", "not_before", "done_until"])


def _offer(schedule: Schedule, due_at: datetime, now: datetime, too_late: datetime) -> datetime | None:
    """Start the run. If the gate has only put it off, give the time at which to try again."""
    try:
        runs.start(schedule, due_at)
    except Refusal as refusal:
        if refusal.failure.code in _TEMPORARY_REFUSALS:
            again = now + max(timedelta(milliseconds=refusal.failure.extra["retry_after_ms"]), _SHORTEST_RETRY)
            if again + timedelta(seconds=TICK_SECONDS) < too_late:
                return again
        runs.note_refused(schedule, due_at, refusal)
    return None
