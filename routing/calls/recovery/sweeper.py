"""Requeues or settles whatever a crash or a lost message left behind. Any number may run at once."""

import math
import time
from contextlib import suppress

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from approvals import queue
from registry.snapshot import current_snapshot
from routing.calls import broker, runs, transitions
from routing.calls.broker import announce_finished
from routing.calls.errors import EXPIRED, TRY_AGAIN, Failure
from routing.calls.models import Call
from routing.calls.recovery import late_outcomes, leases
from routing.calls.states import Status
from routing.calls.timeline import pause_holding
from routing.calls.transitions import Superseded, Transition
from routing.resilience.shared_state import redis_is_back

BATCH = 500
# A call that takes its process down with it must not be run for ever.
MAX_RECOVERIES = 3

_UNDECIDED = Failure("approval_expired", "Nobody approved the call in time.", TRY_AGAIN, "approval", retryable=True)
_JOB_TOO_LONG = Failure("job_timeout", "The service's job did not end in time.", TRY_AGAIN, "service", "system", True)
_INTERRUPTED = Failure(
    "interrupted",
    "The process running this call stopped before it ended.",
    TRY_AGAIN,
    "execution",
    "system",
    True,
)

_patient_until = 0.0


def sweep() -> None:
    """Recover the calls that are due, sparing the running ones for a while after a database outage."""
    global _patient_until
    try:
        _sweep(spare_running=time.monotonic() < _patient_until)
    except late_outcomes.OUTAGES:
        # Nobody can renew a lease during an outage, so afterwards each process gets the time of one to do so.
        _patient_until = math.inf
        raise
    _patient_until = min(_patient_until, time.monotonic() + settings.REACH_LEASE_SECONDS)


def watch_redis() -> None:
    """Enqueue the queued calls again when Redis is back, since it may have lost their messages."""
    if redis_is_back():
        with transaction.atomic():
            release_held_calls()


def _sweep(spare_running: bool) -> None:
    broker_is_up = True
    due = Call.objects.filter(due_at__lte=timezone.now()).exclude(pk__in=late_outcomes.kept_task_ids())
    if spare_running:
        due = due.exclude(status__in=(Status.RUNNING, Status.RETRYING))
    calls = list(due.order_by("due_at")[:BATCH])
    # Under load a renewal can be late, but a process needs no lease to know that it is alive.
    own = leases.held_task_ids() | late_outcomes.kept_task_ids()
    for call in calls:
        if call.task_id in own and call.status != Status.QUEUED:
            continue
        if call.encrypted_progress is not None:
            runs.advance(call.task_id)
            continue
        with suppress(Superseded):
            recover(call)
            if call.finished:
                announce_finished(call.task_id)
            elif call.status == Status.QUEUED and broker_is_up:
                broker_is_up = broker.enqueue(call.task_id)


def make_everything_due() -> None:
    """Have the next sweep look at every call. The embedded server does so at start, as nobody holds a lease."""
    with transaction.atomic():
        Call.objects.filter(due_at__isnull=False).update(due_at=timezone.now())


def release_held_calls() -> None:
    """Have the next sweep enqueue every queued call, and not one up to ten seconds later."""
    queued = Call.objects.filter(status=Status.QUEUED).select_for_update(skip_locked=True)
    Call.objects.filter(pk__in=queued.values("pk")).update(due_at=timezone.now())


def recover(call: Call) -> None:
    """Requeue, end or postpone one call that is due. A write that may have left is never requeued."""
    awaiting = call.status == Status.AWAITING_APPROVAL
    if call.status in (Status.RUNNING, Status.RETRYING):
        if (call.sending_mark and call.sends_write and not call.idempotent) or call.recoveries >= MAX_RECOVERIES:
            Transition.fail(call, Status.FAILED, _INTERRUPTED).commit()
        else:
            Transition.move(call, Status.QUEUED, recoveries=call.recoveries + 1).commit()
    elif call.expires_at <= timezone.now():
        Transition.fail(call, Status.EXPIRED, _UNDECIDED if awaiting else _why_expired(call)).commit()
    elif awaiting:
        Transition.postpone(call, queue.remind_if_due(call.task_id) or call.expires_at).commit()
    elif call.not_before and call.not_before > timezone.now():
        Transition.postpone(call, call.not_before).commit()
    else:
        Transition.postpone(call, transitions.due_time(Status.QUEUED)).commit()


def _why_expired(call: Call) -> Failure:
    if call.polling:
        return _JOB_TOO_LONG
    if pause := pause_holding(call, current_snapshot()):
        message = f"The call waited too long while an operator had paused {pause}."
        return Failure("paused", message, TRY_AGAIN, "guard", "system", True)
    return EXPIRED
