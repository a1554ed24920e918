"""Starts and ends a schedule's runs: at its ticks, or when an admin runs, pauses or resumes it.

Every server and worker takes ticks, and the lock on a schedule's row decides. The gate is called in the transaction
that holds that lock, so a tick, its run and its call exist together or not at all.
"""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import transaction
from django.db.models import Exists, F, OuterRef
from django.utils import timezone

from audit.history.entries import record_change
from reach_base.encryption import DecryptionFailed
from reach_base.ids import new_id
from reach_base.problems import InvalidInput, Problem, invalid
from reach_base.times import timestamp
from registry.roles import Author
from registry.snapshot import Snapshot, current_snapshot
from registry.version import changing_registry
from routing.calls import gate
from routing.calls.envelope import Envelope, call_envelope
from routing.calls.errors import Refusal
from routing.calls.models import Call
from routing.calls.request import CallRequest
from routing.calls.retention.tombstones import OPEN
from routing.calls.states import Status
from routing.calls.visibility import unresolved
from routing.policy.caller import Caller
from routing.workflows.schedules import alerts, delivery
from routing.workflows.schedules.models import Run, Schedule, locked

logger = logging.getLogger(__name__)

# However old they are, so that a monthly schedule has a past too.
ALWAYS_KEPT = 50


def caller_of(snapshot: Snapshot, schedule: Schedule) -> Caller:
    key = snapshot.keys_by_id[schedule.key_id]
    return Caller(key.agent, key, user=snapshot.user(schedule.user_id))


def request_of(schedule: Schedule) -> CallRequest:
    """The schedule's call. Its request id names the schedule, and is partly random so that no agent can take it."""
    request_id = f"schedule:{schedule.name}:{new_id()}"
    return CallRequest(schedule.capability, schedule.params, schedule.context, request_id, background=True)


def blocking_call(schedule: Schedule) -> Call | None:
    """The last run's call, while it is unfinished, or waits to be resolved."""
    last = schedule.runs.exclude(task_id="").order_by("-pk").values_list("task_id", flat=True).first()
    return Call.objects.filter(OPEN, pk=last).first() if last else None


def start(schedule: Schedule, due_at: datetime, started_by: str = "") -> Run:
    """Submit the call of a schedule that has no `blocking_call`. Raises a `Refusal` that is already in the history."""
    settle(schedule)
    snapshot = current_snapshot()
    envelope = gate.submit(snapshot, caller_of(snapshot, schedule), request_of(schedule)).envelope
    return _add(schedule, due_at, envelope["status"], task_id=envelope["task_id"], started_by=started_by)


def note_refused(schedule: Schedule, due_at: datetime, refusal: Refusal) -> None:
    assert refusal.envelope
    _add(schedule, due_at, refusal.envelope["status"], code=refusal.failure.code, ended_at=timezone.now())
    alerts.count_outcome(schedule, refusal.failure.code)


def note_omitted(schedule: Schedule, due_at: datetime, why: Run.Omitted) -> None:
    """Record a tick that did not run. Ticks that are skipped one after another share a row."""
    last = schedule.runs.order_by("pk").last()
    if last and last.status == why == Run.Omitted.SKIPPED:
        schedule.runs.filter(pk=last.pk).update(ticks=F("ticks") + 1)
    else:
        _add(schedule, due_at, why.value, ended_at=timezone.now())


def settle(schedule: Schedule) -> None:
    """End the open run if its call has ended, and queue what is to be delivered."""
    if (run := schedule.runs.filter(ended_at=None).first()) is None:
        return
    call = Call.objects.filter(pk=run.task_id).first()
    if call and not call.finished:
        return
    if call and (envelope := readable_envelope(call)):
        # A fallback's answer counts as a failure.
        degraded = "degraded" if envelope["meta"]["degraded"] else ""
        run.status, run.code = call.status, envelope["error"]["code"] if envelope["error"] else degraded
        run.delivered = delivery.deliver(schedule, run, call, envelope)
    else:
        run.status, run.code = call.status if call else Status.UNKNOWN.value, "record_lost"
    run.ended_at = timezone.now()
    run.save()
    alerts.count_outcome(schedule, run.code)


def readable_envelope(call: Call) -> Envelope | None:
    try:
        return call_envelope(call)
    except DecryptionFailed:
        return None


def _add(schedule: Schedule, due_at: datetime, status: str, **fields: object) -> Run:
    """Store a run, and delete those that are older than reads are kept."""
    if oldest_kept := list(schedule.runs.order_by("-pk").values_list("pk", flat=True)[ALWAYS_KEPT - 1 : ALWAYS_KEPT]):
        long_ago = timezone.now() - timedelta(days=min(settings.REACH_READ_DAYS, 365_000))
        old = schedule.runs.filter(pk__lt=oldest_kept[0], ended_at__lt=long_ago)
        old.exclude(task_id__in=unresolved(Call.objects.all()).values("pk")).delete()
    return schedule.runs.create(due_at=due_at, status=status, **fields)


TICK_SECONDS = 1
# The gate asks for these to be tried again. It says so of a pause too, but that is meant to stop things.
_TEMPORARY_REFUSALS = ("rate_limited", "service_busy", "overloaded")
# A limit that frees up in milliseconds should not fill the history with a refusal a second.
_SHORTEST_RETRY = timedelta(seconds=5)


def tick(now: datetime | None = None) -> None:
    """End the runs whose calls have ended, and start those that are due."""
    going_on = Call.objects.filter(pk=OuterRef("task_id"), finished_at=None)
    for schedule_id in list(Run.objects.filter(~Exists(going_on), ended_at=None).values_list("schedule", flat=True)):
        _with_lock(schedule_id, settle)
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
        note_omitted(schedule, first, Run.Omitted.MISSED)
    if latest is None:
        alerts.alert(schedule, alerts.MISSED, f"missed its run of {timestamp(first)}, and it is too late to catch up")
    elif blocking_call(schedule):
        note_omitted(schedule, latest, Run.Omitted.SKIPPED)
    elif again := _offer(schedule, latest, now, min(following, latest + catch_up)):
        schedule.next_at, schedule.not_before = latest, again
        schedule.save(update_fields=["next_at", "not_before"])
        return
    schedule.next_at, schedule.not_before, schedule.done_until = following, None, now
    schedule.save(update_fields=["next_at", "not_before", "done_until"])


def _offer(schedule: Schedule, due_at: datetime, now: datetime, too_late: datetime) -> datetime | None:
    """Start the run. If the gate has only put it off, give the time at which to try again."""
    try:
        start(schedule, due_at)
    except Refusal as refusal:
        if refusal.failure.code in _TEMPORARY_REFUSALS:
            again = now + max(timedelta(milliseconds=refusal.failure.extra["retry_after_ms"]), _SHORTEST_RETRY)
            if again + timedelta(seconds=TICK_SECONDS) < too_late:
                return again
        note_refused(schedule, due_at, refusal)
    return None


def run_now(author: Author, schedule: Schedule) -> Run:
    """Start one run besides the ticks, even of a paused or disabled schedule. It may not overlap the last run."""
    author.require_admin()
    with transaction.atomic():
        schedule = _current(schedule)
        if call := blocking_call(schedule):
            state = "must first be resolved" if call.finished else "has not ended"
            raise invalid(f"The last run, task {call.task_id}, {state}. Nothing was started.")
        try:
            run = start(schedule, timezone.now(), author.name)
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
            note_omitted(schedule, schedule.next_at, Run.Omitted.MISSED)
            schedule.next_at, schedule.not_before, schedule.done_until = schedule.first_tick(), None, now
            schedule.save(update_fields=["next_at", "not_before", "done_until"])
            behind.append(schedule.name)
    return behind
