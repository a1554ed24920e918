"""Starting and ending runs, in a transaction that holds the schedule's lock.

The gate is called inside that transaction, so a tick, its run and its call exist together or not at all.
"""

from datetime import datetime, timedelta
from functools import partial

from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from reach_base.encryption import DecryptionFailed
from reach_base.ids import new_id
from registry.snapshot import Snapshot, current_snapshot
from routing.calls import broker, gate
from routing.calls.envelope import Envelope, call_envelope
from routing.calls.errors import Refusal
from routing.calls.models import Call
from routing.calls.request import CallRequest
from routing.calls.retention.tombstones import OPEN
from routing.calls.states import Status
from routing.calls.visibility import unresolved
from routing.policy.caller import Caller
from routing.workflows.schedules import alerts, delivery
from routing.workflows.schedules.models import Run, Schedule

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
    if envelope["status"] == Status.QUEUED:
        # The gate's own message may reach a worker before the row is there.
        transaction.on_commit(partial(broker.enqueue, envelope["task_id"]))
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
        run.status, run.code = call.status, _code(envelope)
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


def _code(envelope: Envelope) -> str:
    """The run's error code, if any. A fallback's answer counts as a failure."""
    return envelope["error"]["code"] if envelope["error"] else "degraded" if envelope["meta"]["degraded"] else ""


def _add(schedule: Schedule, due_at: datetime, status: str, **fields: object) -> Run:
    """Store a run, and delete those that are older than reads are kept."""
    if oldest_kept := list(schedule.runs.order_by("-pk").values_list("pk", flat=True)[ALWAYS_KEPT - 1 : ALWAYS_KEPT]):
        long_ago = timezone.now() - timedelta(days=min(settings.REACH_READ_DAYS, 365_000))
        old = schedule.runs.filter(pk__lt=oldest_kept[0], ended_at__lt=long_ago)
        old.exclude(task_id__in=unresolved(Call.objects.all()).values("pk")).delete()
    return schedule.runs.create(due_at=due_at, status=status, **fields)
