"""How a schedule is doing, for its pages and the admin API."""

from datetime import datetime
from itertools import islice
from typing import Any

from reach_base.times import timestamp
from registry.snapshot import current_snapshot, writes_of
from routing.calls.errors import Refusal
from routing.calls.gate import capacity
from routing.calls.gate.checks import authorize, converted
from routing.calls.models import Call
from routing.workflows.schedules import runs
from routing.workflows.schedules.models import Run, Schedule


def next_ticks(schedule: Schedule, count: int) -> list[datetime]:
    first = schedule.next_at
    return [first, *islice(schedule.timing.ticks(first), count - 1)] if first else []


def last_runs(schedule: Schedule, count: int) -> list[Run]:
    """Newest first. An open one has the status that its call has now."""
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


def standing(schedule: Schedule) -> dict[str, Any]:
    last = [
        {
            "due_at": timestamp(run.due_at),
            "status": run.status,
            "code": run.code or None,
            "task_id": run.task_id or None,
        }
        for run in last_runs(schedule, 1)
    ]
    return {
        "paused": bool(schedule.paused_by),
        "next_run_at": schedule.next_at and timestamp(schedule.next_at),
        "last_run": last[0] if last else None,
        "failures": schedule.failures,
    }
