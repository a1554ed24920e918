"""A follower reads a schedule's delivered runs from their rows, so it can take up where it left off."""

from dataclasses import replace
from typing import Any

from django.db.models import OuterRef, Subquery

from registry.snapshot import Snapshot
from routing.calls.errors import Failure, Refusal
from routing.calls.gate.authentication import in_context
from routing.calls.gate.checks import authorize, converted
from routing.calls.visibility import calls_of
from routing.policy.caller import Caller
from routing.workflows.schedules import delivery, runs
from routing.workflows.schedules.models import Run, Schedule

_NO_SUCH_SCHEDULE = Failure(
    "no_such_schedule", "There is no such schedule.", "Follow a schedule with a key of the agent it runs as.", "gate"
)


def followed(snapshot: Snapshot, caller: Caller, name: str) -> Schedule:
    """Only for a caller who could make the schedule's call. Someone else's schedule looks the same as none."""
    schedule = Schedule.objects.filter(name=name, agent_id=caller.agent.id).first()
    if schedule is None or (caller.token and caller.token.user_id != schedule.user_id):
        raise Refusal(404, _NO_SUCH_SCHEDULE)
    as_scheduled, context = in_context(snapshot, caller, schedule.context)
    authorize(
        snapshot, as_scheduled, converted(snapshot, as_scheduled, replace(runs.request_of(schedule), context=context))
    )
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
