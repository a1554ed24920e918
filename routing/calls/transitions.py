"""Changes a call's state. Each change is a compare-and-set, and an outcome commits with its history entry."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NoReturn

from django.conf import settings
from django.utils import timezone

from approvals import queue
from approvals.models import ApprovalRequest
from audit.history import entries
from audit.models import Entry
from reach_base.event_loop import in_thread
from reach_base.store import group_commit, statements
from registry import callbacks
from routing.calls import duplicates, history, runs, timeline
from routing.calls.alerts import alert_about_outcome
from routing.calls.envelope import call_envelope
from routing.calls.errors import Failure
from routing.calls.models import Call
from routing.calls.states import MOVES, Status

# A healthy broker delivers in milliseconds. After this long its message may be lost, and a second is harmless.
REENQUEUE_AFTER = timedelta(seconds=10)
# An execution keeps these columns in memory, and they are stored with whatever it commits next.
_PROGRESS = ("attempts", "sending_mark", "route", "service", "credential", "timeline", "pinned")


class Superseded(Exception):
    """Someone else changed the call first."""


@dataclass(slots=True)
class Transition:
    """A change that is ready to be committed, from a thread or from the event loop. Either raises `Superseded`."""

    call: Call
    steps: Sequence[group_commit.Step]
    # What `call` gets in memory once the steps are committed.
    changes: dict[str, Any]

    def commit(self) -> None:
        group_commit.commit(*self.steps)
        if run_id := self._apply():
            runs.advance(run_id)

    async def acommit(self) -> None:
        await group_commit.acommit(*self.steps)
        if run_id := self._apply():
            await in_thread(runs.advance, run_id)

    def _apply(self) -> str:
        """Change the call in memory.

        Gives the id of the workflow run to advance, if this has ended one of its steps.
        """
        vars(self.call).update(self.changes)
        return self.call.run_id if self.call.finished else ""

    @classmethod
    def move(cls, call: Call, status: Status, **changes: Any) -> "Transition":
        """Move the call to a state that is not final."""
        changes = _changes(call, status, {"due_at": due_time(status)} | changes)
        return cls(call, [_compare_and_set(call, changes)], changes)

    @classmethod
    def mark(cls, call: Call) -> "Transition":
        """Mark the row for the next attempt. In memory the call stays as it is until that attempt is made."""
        marked = cls.move(call, Status.RUNNING, **call.marks_for_next_attempt)
        marked.changes |= {name: getattr(call, name) for name in call.marks_for_next_attempt}
        return marked

    @classmethod
    def defer(cls, call: Call, waits_for: Call.Wait, seconds: float, **changes: Any) -> "Transition":
        """Put the call back in the queue, from where the sweeper will enqueue it when its time has come."""
        then = timezone.now() + timedelta(seconds=seconds)
        changes |= {"not_before": then, "due_at": min(then, changes.get("expires_at", call.expires_at))}
        return cls.move(call, Status.QUEUED, waits_for=waits_for.value, recoveries=0, **changes)

    @classmethod
    def postpone(cls, call: Call, until: datetime) -> "Transition":
        """Put off the sweeper's next look. The revision stays, so a worker that is claiming the call still wins."""
        return cls(call, [_compare_and_set(call, {"due_at": min(until, call.expires_at)}, due_at=call.due_at)], {})

    @classmethod
    def fail(
        cls, call: Call, status: Status, failure: Failure, actor: str = "", meta: dict[str, Any] | None = None
    ) -> "Transition":
        """End it with an error. While the sending mark stands, that makes it `unknown` instead."""
        if call.sending_mark:
            status, failure = Status.UNKNOWN, failure.after_sending()
        return cls.finish(call, status, {"error": failure.as_json(), "meta": meta or {}}, actor)

    @classmethod
    def finish(
        cls, call: Call, status: Status, outcome: dict[str, Any], actor: str = "", full_result: Any = None, **more: Any
    ) -> "Transition":
        """End it. `full_result` is given when the outcome holds only a part of that."""
        steps: list[group_commit.Step] = []
        if call.status == Status.AWAITING_APPROVAL:
            states = ApprovalRequest.State
            steps.append(
                partial(queue.close, call.pk, states.EXPIRED if status == Status.EXPIRED else states.CANCELLED)
            )
            timeline.add_wait(call, "approval")
        elif call.status == Status.QUEUED:
            timeline.add_wait(call, "queue")
        last = {
            "finished_at": timezone.now(),
            "due_at": None,
            "encrypted_outcome": call.encrypt("outcome", outcome),
            "encrypted_full_result": None
            if full_result is None
            else call.encrypt("full result", {"result": full_result}),
        }
        changes = _changes(call, status, last | duplicates.at_end(call, status, outcome.get("error")) | more)
        ended = statements.changed_copy(call, changes | {"outcome": outcome})
        entry = history.call_entry(Entry.Kind.CALL, ended, status.value, outcome, actor=actor)
        steps += [_compare_and_set(call, changes), entries.inserting(entry)]
        if call.callback_url:
            steps.append(partial(call_back, ended, "call.finished"))
        if call.run_id:
            steps.append(partial(runs.make_due, call.run_id))
        if ended.resolvable or call.deferrals:
            steps.append(partial(alert_about_outcome, ended, entry.code))
        return cls(call, steps, changes | {"outcome": outcome})


def due_time(status: Status) -> datetime:
    """When the sweeper should look at a call that enters this state now."""
    lease = timedelta(seconds=settings.REACH_LEASE_SECONDS)
    return timezone.now() + (REENQUEUE_AFTER if status == Status.QUEUED else lease)


def call_back(call: Call, event: str) -> None:
    """Queue the call's callback, in the transaction that makes the event true, so that neither exists alone."""
    if call.callback_url:
        callbacks.post(call.agent_id, call.agent, call.callback_url, event, call_envelope(call), about=call.task_id)


def _changes(call: Call, status: Status, changes: dict[str, Any]) -> dict[str, Any]:
    if status not in MOVES.get(call.status, ()):
        raise ValueError(f"A call cannot go from {call.status} to {status}.")
    progress = {name: getattr(call, name) for name in _PROGRESS}
    return progress | changes | {"status": status.value, "revision": call.revision + 1}


def _compare_and_set(call: Call, changes: dict[str, Any], **unchanged: Any) -> statements.Statement:
    def superseded() -> NoReturn:
        raise Superseded(call.task_id)

    return statements.updating(
        Call, {"task_id": call.task_id, "revision": call.revision, **unchanged}, changes, superseded
    )
