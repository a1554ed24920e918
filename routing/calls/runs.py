"""Tells a workflow's run that one of its steps has changed. Given a blank id, each function does nothing.

A run is a queued call that holds no thread. `routing.workflows` advances it.
"""

from collections.abc import Callable
from functools import partial

from django.db import transaction
from django.utils import timezone

from reach_base.store import statements
from reach_base.wiring import not_wired
from routing.calls.models import Call
from routing.calls.states import Status

# The workflow engine. Set in `reach_site.wiring`.
advance_now: Callable[[str], None] = not_wired


def make_due(run_id: str) -> None:
    """Have the sweeper advance the run if this process does not. Call it in the transaction that changes a step."""
    if run_id:
        statements.update(Call, {"task_id": run_id, "status": Status.QUEUED.value}, {"due_at": timezone.now()})


def advance(run_id: str) -> None:
    """Move the run on, at once or when the open transaction has committed. It sends nothing, and never raises."""
    if run_id:
        transaction.on_commit(partial(advance_now, run_id))


def wake(run_id: str) -> None:
    make_due(run_id)
    advance(run_id)


def ask_to_stop(run: Call, actor: str) -> bool:
    """Have a run undo its steps and end. False if it has changed since it was read."""
    progress = run.encrypt("progress", run.progress | {"cancelled_by": actor})
    changes = {"encrypted_progress": progress, "revision": run.revision + 1, "due_at": timezone.now()}
    with transaction.atomic():
        if asked := statements.update(Call, {"task_id": run.pk, "revision": run.revision}, changes):
            advance(run.pk)
    return asked
