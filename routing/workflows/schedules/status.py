"""Reads how a schedule is doing: for its pages, the admin API, and agents that follow it over a WebSocket."""

from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import Any

from django.db.models import OuterRef, Subquery

from reach_base.times import timestamp
from registry.snapshot import Snapshot, current_snapshot, writes_of
from routing.calls.errors import Failure, Refusal
from routing.calls.gate import capacity
from routing.calls.gate.authentication import in_context
from routing.calls.gate.checks import authorize, converted
from routing.calls.models import Call
from routing.calls.visibility import calls_of
from routing.policy.caller import Caller
from routing.workflows.schedules import delivery, runs
from routing.workflows.schedules.models import Run, Schedule

_NO_SUCH_SCHEDULE = Failure(
    "no_such_schedule", "There is no such schedule.", "Follow a schedule with a key of the agent it runs as.", "gate"
)


def next_ticks(schedule: Schedule, count: int) -> list[datetime]:
    first = schedule.next_at
    return [first, *islice(schedule.timing.ticks(first), count - 1)] if first else []


def last_runs(schedule: Schedule, count: int) -> list[Run]:
    """The latest runs, newest first. An open one has the status that its call has now."""
    found = list(schedule.runs.order_by("-pk")[:count])
    for run in found:
        if run.ended_at is None:
            run.status = Call.objects.filter(pk=run.task_id).values_list("status", flat=True).first() or run.status
    return found


def awaits_resolution(schedule: Schedule) -> bool:
    call = runs.blocking_call(schedule)
    return call is not None and call.finished


def obstacle(schedule: Schedule) -> str:
    """Why the gate would refuse a run now, or nothing."""
    snapshot = current_snapshot()
    if schedule.key_id not in snapshot.keys_by_id:
        return ""  # Changed a moment ago.
    caller = runs.caller_of(snapshot, schedule)
    try:
        capability, decision = authorize(snapshot, caller, converted(snapshot, caller, runs.request_of(schedule)))
        capacity.unpaused(snapshot, caller, bool(writes_of(snapshot, capability)), decision.routes)
    except Refusal as refusal:
        return refusal.failure.message
    return ""


def status_of(schedule: Schedule) -> dict[str, Any]:
    """The schedule's state, as the admin API shows it."""
    last = None
    for run in last_runs(schedule, 1):
        outcome = {"status": run.status, "code": run.code or None, "task_id": run.task_id or None}
        last = {"due_at": timestamp(run.due_at), **outcome}
    return {
        "paused": bool(schedule.paused_by),
        "next_run_at": schedule.next_at and timestamp(schedule.next_at),
        "last_run": last,
        "failures": schedule.failures,
    }


def followed(snapshot: Snapshot, caller: Caller, name: str) -> Schedule:
    """The schedule, if the caller could make its call. Someone else's schedule looks the same as none."""
    schedule = Schedule.objects.filter(name=name, agent_id=caller.agent.id).first()
    if schedule is None or (caller.token and caller.token.user_id != schedule.user_id):
        raise Refusal(404, _NO_SUCH_SCHEDULE)
    as_scheduled, context = in_context(snapshot, caller, schedule.context)
    request = replace(runs.request_of(schedule), context=context)
    authorize(snapshot, as_scheduled, converted(snapshot, as_scheduled, request))
    return schedule


def last_delivered() -> dict[int, int | None]:
    """The number of each schedule's latest delivered run, by the schedule's id."""
    latest = Run.objects.filter(schedule=OuterRef("pk"), delivered=True).order_by("-pk").values("pk")[:1]
    return dict(Schedule.objects.values_list("pk", Subquery(latest)))


def next_report(
    snapshot: Snapshot, caller: Caller, schedule: Schedule, after: int
) -> tuple[int, dict[str, Any] | None]:
    """The number of the next delivered run, or `after` if there is none, and what the caller may see of it."""
    if (run := schedule.runs.filter(delivered=True, pk__gt=after).order_by("pk").first()) is None:
        return after, None
    call = calls_of(caller).filter(pk=run.task_id).first()
    # It may be from before the schedule was edited to call something else.
    if call is None or not delivery.still_allowed(snapshot, replace(caller, user=snapshot.user(call.user)), call):
        return run.pk, None
    envelope = runs.readable_envelope(call)
    return run.pk, envelope and delivery.report(schedule.name, run, envelope)
