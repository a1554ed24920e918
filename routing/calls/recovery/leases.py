"""A running call holds a short lease, which its process renews for as long as it lives."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from django.conf import settings
from django.db import transaction

from reach_base.deadline import Deadline
from routing.calls.models import Call
from routing.calls.states import Status
from routing.calls.transitions import due_time

_BATCH = 500

_held: dict[object, tuple[str, Deadline]] = {}


@contextmanager
def holding(task_id: str, deadline: Deadline) -> Iterator[None]:
    """Have the call's lease renewed for as long as the block lasts."""
    token = object()
    _held[token] = task_id, deadline
    try:
        yield
    finally:
        del _held[token]


def held_task_ids() -> set[str]:
    """The calls whose lease would still stand, had this process made every renewal on time."""
    earliest = time.monotonic() - settings.REACH_LEASE_SECONDS
    return {task_id for task_id, deadline in _held.copy().values() if deadline.at > earliest}


def renew_leases() -> None:
    """Renew this process's leases, but for calls past their deadline: even a stuck thread cannot keep one open."""
    task_ids = (task_id for task_id, deadline in _held.copy().values() if not deadline.passed())
    while batch := list(islice(task_ids, _BATCH)):
        with transaction.atomic():
            running = Call.objects.filter(pk__in=batch, status__in=(Status.RUNNING, Status.RETRYING))
            # Skipping rows that others are changing keeps two renewals from deadlocking.
            free = running.select_for_update(skip_locked=True).values("pk")
            Call.objects.filter(pk__in=free).update(due_at=due_time(Status.RUNNING))
