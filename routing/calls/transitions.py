"""Every change to a Call is a compare-and-set, and its end commits together with its history entry and callback."""

from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone

from approvals import queue
from approvals.models import ApprovalRequest
from audit import entries, group_commit, rows
from audit.models import Entry
from registry import callbacks
from routing.calls import duplicates, history, runs, timeline
from routing.calls.alerts import alert_about_ending
from routing.calls.envelope import call_envelope
from routing.calls.failures import Failure
from routing.calls.models import Call
from routing.calls.states import MOVES, Status

# A healthy broker delivers in milliseconds. After this long its message may be lost, and a second is harmless.
REENQUEUE_AFTER = timedelta(seconds=10)


class Superseded(Exception):
    """Someone else changed the call first."""


def due_time(status: Status) -> datetime:
    lease = timedelta(seconds=settings.REACH_LEASE_SECONDS)
    return timezone.now() + (REENQUEUE_AFTER if status == Status.QUEUED else lease)


def move(call: Call, status: Status, **changes: Any) -> None:
    """Commit a step that is not the last."""
    vars(call).update(_commit_move(call, status, {"due_at": due_time(status)} | changes), announced=None)


def announce(call: Call) -> None:
    """Mark the row for the next attempt. In memory the call stays as it is until that attempt is made."""
    ahead = call.announcement
    changes = _commit_move(call, Status.RUNNING, {"due_at": due_time(Status.RUNNING)} | ahead)
    vars(call).update({name: value for name, value in changes.items() if name not in ahead})
    call.announced = call.next_attempt


def defer(call: Call, waits_for: Call.Wait, seconds: float, **changes: Any) -> None:
    """Back to the queue, from where the sweeper will enqueue it when its time has come."""
    then = timezone.now() + timedelta(seconds=seconds)
    due_at = min(then, changes.get("expires_at", call.expires_at))
    move(call, Status.QUEUED, waits_for=waits_for.value, not_before=then, due_at=due_at, recoveries=0, **changes)


def postpone(call: Call, until: datetime) -> None:
    """Put off the sweeper's next look. The revision stays, so a worker that is claiming the call still wins."""
    unchanged = {"task_id": call.task_id, "revision": call.revision, "due_at": call.due_at}
    if not group_commit.commit(lambda: rows.update(Call, unchanged, {"due_at": min(until, call.expires_at)})):
        raise Superseded(call.task_id)


def fail(call: Call, status: Status, failure: Failure, actor: str = "", meta: dict[str, Any] | None = None) -> None:
    """While the sending mark stands, nothing but the service's own answer makes the outcome known."""
    if call.sending_mark:
        status, failure = Status.UNKNOWN, failure.after_sending()
    finish(call, status, {"error": failure.as_json(), "meta": meta or {}}, actor)


def finish(
    call: Call, status: Status, outcome: dict[str, Any], actor: str = "", full_result: Any = None, **more: Any
) -> None:
    """`full_result` is given when the outcome holds only a part of it."""
    if call.status in (Status.QUEUED, Status.AWAITING_APPROVAL):
        timeline.add_wait(call, "queue" if call.status == Status.QUEUED else "approval")
    changes = _changes(
        call,
        status,
        finished_at=timezone.now(),
        due_at=None,
        sealed_outcome=call.seal("outcome", outcome),
        sealed_full_result=None if full_result is None else call.seal("full result", {"result": full_result}),
        **duplicates.at_end(call, status, outcome.get("error")),
        **more,
    )
    ended = rows.changed_copy(call, changes | {"outcome": outcome})
    entry = history.call_entry(Entry.Kind.CALL, ended, status.value, outcome, actor=actor)

    def write() -> None:
        if call.status == Status.AWAITING_APPROVAL:
            expired = status == Status.EXPIRED
            queue.close(call.task_id, ApprovalRequest.State.EXPIRED if expired else ApprovalRequest.State.CANCELLED)
        _compare_and_set(call, changes)
        entries.insert(entry)
        call_back(ended, "call.finished")
        runs.make_due(call.run_id)
        alert_about_ending(ended, entry.code)

    group_commit.commit(write)
    vars(call).update(changes, outcome=outcome)
    runs.advance(call.run_id)


def call_back(call: Call, event: str) -> None:
    """In the transaction that makes the event true, so that neither can exist without the other."""
    if call.callback_url:
        callbacks.post(call.agent_id, call.agent, call.callback_url, event, call_envelope(call), about=call.task_id)


def _commit_move(call: Call, status: Status, changes: dict[str, Any]) -> dict[str, Any]:
    changes = _changes(call, status, **changes)
    group_commit.commit(lambda: _compare_and_set(call, changes))
    return changes


def _changes(call: Call, status: Status, **changes: Any) -> dict[str, Any]:
    if status not in MOVES.get(call.status, ()):
        raise ValueError(f"A call cannot go from {call.status} to {status}.")
    # An execution counts these in memory, and they are stored with whatever it commits next.
    progress = {
        name: getattr(call, name)
        for name in ("attempts", "sending_mark", "route", "service", "credential", "timeline", "pinned")
    }
    return progress | changes | {"status": status.value, "revision": call.revision + 1}


def _compare_and_set(call: Call, changes: dict[str, Any]) -> None:
    if not rows.update(Call, {"task_id": call.task_id, "revision": call.revision}, changes):
        raise Superseded(call.task_id)
