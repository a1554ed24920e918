"""Advances workflow runs, a turn at a time.

A turn reads what a run's steps have done, and stores that in one transaction with the calls that follow from it. Any
process may take a turn at any time. If another has advanced the run meanwhile, this one discards its work.
"""

import logging
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from typing import Any

from django.db import Error as DatabaseError
from django.db import transaction
from django.utils import timezone

from audit.alerts import raise_alert
from audit.models import Alert
from reach_base import exact_json, logs
from reach_base.encryption import DecryptionFailed
from reach_base.store import statements
from reach_base.store.statements import release_connection
from registry.snapshot import current_snapshot
from registry.snapshot.flows import INPUT, PLAN, Flow
from routing.calls import broker, duplicates, history, interventions, runs, timeline
from routing.calls.broker import announce_finished
from routing.calls.errors import DAMAGED, EXPIRED, INTERNAL_ERROR, Failure, Refusal, denial
from routing.calls.execution import outcomes
from routing.calls.gate import admission
from routing.calls.models import Call, call_by_id
from routing.calls.selections import with_own_selection
from routing.calls.sensitive import storable
from routing.calls.states import Status
from routing.calls.targets import KEY_REVOKED, caller_of
from routing.calls.transitions import Superseded, Transition
from routing.policy.access import decide
from routing.policy.caller import Decision
from routing.policy.rules import judge_again
from routing.resilience import budgets
from routing.workflows import compensations, reports
from routing.workflows.planner import Planner, Start
from routing.workflows.progress import Progress, Record, Role
from routing.workflows.steps import Steps
from routing.workflows.values import StepFailed, Values

logger = logging.getLogger(__name__)

# A step that changes makes its run due. This is for what nothing else has foreseen.
LOOK_AGAIN_AFTER = timedelta(minutes=5)
# A stopping run cancels its steps after it has committed, and may die in between.
WHILE_STOPPING = timedelta(seconds=5)
# A run beyond this many in one process is only parsed again at its next turn.
KEPT_STATES = 256

# The runs that this process is advancing, and for each whether another turn has been asked for.
_turn_wanted: dict[str, bool] = {}
# Oldest first.
_kept_states: dict[str, "_RunState"] = {}
_lock = threading.Lock()


def advance(run_id: str) -> None:
    """Advance a run. If another thread is already advancing it, ask that thread to go round once more."""
    with _lock:
        is_busy, _turn_wanted[run_id] = run_id in _turn_wanted, True
    while not is_busy and _claim_turn(run_id):
        try:
            while _take_turn(run_id):
                pass
        except Exception:
            logger.exception("Run %s could not be advanced; the sweeper will try again", run_id)
        finally:
            release_connection()


def _claim_turn(run_id: str) -> bool:
    """Whether another turn is wanted. If not, this thread stops being the one that advances the run."""
    with _lock:
        if wanted := _turn_wanted.pop(run_id):
            _turn_wanted[run_id] = False
        return wanted


def _take_turn(run_id: str) -> bool:
    """Take one turn, and say whether to take another."""
    if (run := call_by_id(run_id)) is None or run.status != Status.QUEUED:
        return False
    with logs.about(run.trace_id, run_id):
        try:
            if run.encrypted_progress is None and not _begin(run):
                announce_finished(run_id)
                return False
            return Turn(run).take()
        except Superseded:
            return True
        except DatabaseError:
            raise
        except DecryptionFailed:
            _give_up(run_id, DAMAGED)
        except Exception:
            logger.exception("Run %s failed unexpectedly", run_id)
            _give_up(run_id, INTERNAL_ERROR)
    return False


def _begin(run: Call) -> bool:
    """Start a run, unless it has expired, is no longer allowed or is in shadow. Those end it, and give False."""
    if run.expires_at <= timezone.now():
        Transition.fail(run, Status.EXPIRED, EXPIRED).commit()
    elif refused := _refusal_now(run):
        Transition.fail(run, Status.DENIED, denial(refused)).commit()
    elif run.request["shadow"]:
        Transition.finish(run, Status.SHADOWED, {}).commit()
    else:
        run.started_at = timezone.now()
    return not run.finished


def _refusal_now(run: Call) -> Decision | None:
    """Check the run again, as it may have waited for approval or a worker since the gate accepted it."""
    snapshot = current_snapshot()
    if (caller := caller_of(snapshot, run)) is None:
        return KEY_REVOKED
    if run.capability == PLAN:
        return None
    if (workflow := snapshot.capabilities.get(run.capability)) is None or workflow.flow is None:
        return Decision([f"{run.capability} has been deleted"], code="workflow_withdrawn")
    decision = decide(snapshot, caller, replace(workflow, **run.request["flow"]))
    if decision.routes:
        decision = judge_again(snapshot, caller, workflow, decision, run.request)
    if decision.holds and not (run.request["shadow"] or run.request.get("approval", {}).get("approvers")):
        return Decision([f"it now needs approval: {hold}" for hold in decision.holds], code="approval_required")
    return None if decision.routes else decision


def _give_up(run_id: str, failure: Failure) -> None:
    """End a run that cannot go on, with no compensation. If it has sent a write, it ends as `unknown`."""
    if run := Call.objects.filter(pk=run_id, status=Status.QUEUED).first():
        with suppress(Superseded):
            Transition.fail(run, Status.FAILED, failure).commit()
            announce_finished(run_id)
        for step in Call.objects.filter(run_id=run_id, due_at__isnull=False):
            with suppress(Refusal):
                interventions.cancel(step.pk)


def flow_of(run: Call) -> Flow:
    """The definition that the run was accepted with."""
    return _parsed(exact_json.dumps(run.request["flow"]))


@lru_cache(maxsize=64)
def _parsed(definition: bytes) -> Flow:
    return Flow(exact_json.loads(definition))


class _RunState:
    """A run's stored progress, parsed. It is kept between turns, so that a turn's work does not grow with the run."""

    def __init__(self, run: Call) -> None:
        self.flow, self.encrypted = flow_of(run), run.encrypted_progress
        self.progress = Progress.of(run.progress or {"hidden": storable(history.hide_params(run.request)[1])})
        self.trace = reports.Trace(self.flow, self.progress)
        self.stored = None if self.encrypted is None else self.progress.as_json()

    @classmethod
    def take(cls, run: Call) -> "_RunState":
        """The kept state if the row still holds that progress. Until it is kept again, no other turn can have it."""
        with _lock:
            kept = _kept_states.pop(run.task_id, None)
        return kept if kept and kept.encrypted == run.encrypted_progress else cls(run)

    def keep(self, run_id: str) -> None:
        with _lock:
            _kept_states[run_id] = self
            if len(_kept_states) > KEPT_STATES:
                del _kept_states[next(iter(_kept_states))]


class Turn:
    """One turn of a run, from the row as it was read."""

    def __init__(self, run: Call) -> None:
        self._run, self._state = run, _RunState.take(run)
        self._flow, self._progress = self._state.flow, self._state.progress
        self._snapshot, self._now_ms = current_snapshot(), time.time_ns() // 1_000_000
        self._earlier_waits = list(self._progress.waits())
        self._steps = Steps(run, self._progress)
        given = run.request["params"].get(INPUT, {}) if run.capability == PLAN else run.request["params"]
        self._values = Values(
            self._flow, self._progress, given, self._steps.result_of, run.capability == PLAN, run.request.get("files")
        )

    def take(self) -> bool:
        """Say whether another turn is needed at once. Raises `Superseded` if the run has changed since it was read."""
        progress = self._progress
        self._steps.catch_up()
        planner = Planner(self._flow, progress, self._values, self._run.timeout_ms, cache(self._writes), self._now_ms)
        starts = planner.plan()
        if not (starts or progress.open_records()):
            if progress.failure and not any(compensations.owed(self._flow, progress, self._values)):
                status, error = reports.error_of(self._flow, progress)
                self._finish(status, {"error": error, "meta": {}})
                return False
            if not progress.failure and len(progress.outcomes) == len(self._flow.steps):
                return False if self._succeed() else self._store([], more=True)
        more = self._store(starts, planner.is_full)
        _enqueue(start.record for start in starts)
        if progress.failure:
            self._cancel_steps()
        return more

    def _writes(self, name: str) -> bool:
        called = self._snapshot.capabilities.get(name)
        return called is None or bool(admission.writes_of(self._snapshot, called))

    def _store(self, starts: list[Start], more: bool) -> bool:
        """Make the calls and store the progress, in one transaction. Say whether there is `more` to do at once."""
        run, progress, state = self._run, self._progress, self._state
        this = {"task_id": run.task_id, "revision": run.revision}
        with transaction.atomic():
            # Either statement locks the row, so from here on no step's end can go unnoticed.
            undisturbed = statements.update(Call, this | {"due_at": run.due_at}, {"revision": run.revision})
            if not (undisturbed or statements.update(Call, this, {"revision": run.revision})):
                raise Superseded(run.task_id)
            for start in starts:
                self._steps.make(self._snapshot, start, self._now_ms)
                if start.record.has_failed:
                    more = True  # The next turn decides whether the others still start.
                    break
            self._alert_about_failed_undos()
            changes: dict[str, Any] = {"due_at": self._next_look() if undisturbed and not more else timezone.now()}
            if (stored := progress.as_json()) != state.stored:
                changes |= self._changes(stored, starts)
                state.stored, state.encrypted = stored, changes["encrypted_progress"]
            statements.update(Call, this, changes)
            if waits_changed := list(progress.waits()) != self._earlier_waits:
                runs.wake(run.run_id)
        if not any(progress.waits()):  # A person may take hours, and the state holds sensitive values.
            state.keep(run.task_id)
        if waits_changed and changes["waits_for"] != Call.Wait.STEPS:
            announce_finished(run.task_id)
        return more

    def _changes(self, stored: dict[str, Any], starts: list[Start]) -> dict[str, Any]:
        """The columns to write when the progress has changed."""
        run, progress = self._run, self._progress
        unless_paused = Call.Wait.VOTE if any(progress.waits()) else Call.Wait.STEPS
        waits_for = Call.Wait.CHECK if progress.is_paused else unless_paused
        sends_write = any(start.record.task_id and self._writes(start.record.capability) for start in starts)
        return {
            "revision": run.revision + 1,
            "encrypted_progress": run.encrypt("progress", stored),
            "encrypted_outcome": run.encrypt("outcome", {"meta": self._state.trace.as_json()}),
            "waits_for": waits_for.value,
            "started_at": run.started_at,
            # So that a run which cannot go on ends as `unknown`, for a person to look at.
            "sending_mark": int(bool(run.sending_mark or sends_write)),
        }

    def _next_look(self) -> datetime:
        """When the sweeper should advance the run, if no step has ended by then."""
        progress = self._progress
        deferred = (until for _, until in progress.deferred.values() if until > self._now_ms)
        stopping = progress.failure and any(each.role != Role.UNDO for each in progress.open_records())
        latest = timezone.now() + (WHILE_STOPPING if stopping and not progress.is_paused else LOOK_AGAIN_AFTER)
        return min([latest, *(datetime.fromtimestamp(until / 1000, UTC) for until in deferred)])

    def _succeed(self) -> bool:
        """End the run with its declared result. False if that cannot be made, which fails the run as a step would."""
        run, progress = self._run, self._progress
        try:
            result = reports.result_of(self._flow, progress, self._values, run.request["max_output_size"])
        except StepFailed as error:
            progress.failure = error.failure.as_json() | {"message": f"The result cannot be made: {error}"}
            return False
        if run.run_id:
            compensations.hand_up(self._flow, progress, self._values)
        outcome = {"result": result.value, "meta": outcomes.meta_of(run, result)}
        self._finish(Status.SUCCESS, with_own_selection(run, outcome, result.whole), result.full)
        return True

    def _finish(self, status: Status, outcome: dict[str, Any], full_result: Any = None) -> None:
        run, progress = self._run, self._progress
        outcome["meta"] |= self._state.trace.as_json()
        if run.request["in_trace_budget"] and (left := budgets.time_left(run.agent_id, run.trace_id, None)) is not None:
            outcome["meta"]["budget_left_ms"] = left
        timeline.add_wait(run, "steps")
        run.status, run.request["hidden"] = Status.RUNNING.value, progress.hidden
        with transaction.atomic():
            last = {"encrypted_progress": run.encrypt("progress", progress.as_json()), "started_at": run.started_at}
            self._alert_about_failed_undos()
            actor = progress.cancelled_by or ""
            Transition.finish(run, status, outcome, actor, full_result, waits_for="", **last).commit()
            if status != Status.SUCCESS:
                standing = outcome["error"]["not_undone"] if run.resolvable else ()
                duplicates.after_failed_run(run, [progress.records[key].task_id for key in standing])
        announce_finished(run.task_id)

    def _alert_about_failed_undos(self) -> None:
        run = self._run
        for record in self._progress.records.values() if self._progress.failure else ():
            if record.role == Role.UNDO and record.has_failed and record.error and not record.alerted:
                record.alerted = True
                self._progress.add(record)
                step = record.key.removesuffix(f".{Role.UNDO}")
                text = f"{run} could not undo step {step}: {record.capability} ended with {record.error['code']}."
                raise_alert("compensation_failed", Alert.Severity.CRITICAL, text, run.task_id, subject=run.capability)

    def _cancel_steps(self) -> None:
        """Cancel the open steps of a failed run. A write that has been sent is waited for, and then undone."""
        for record in self._progress.open_records():
            if record.role != Role.UNDO and record.status != Status.UNKNOWN:
                with suppress(Refusal):
                    interventions.cancel(record.task_id, self._progress.cancelled_by or "")


def _enqueue(records: Iterable[Record]) -> None:
    for record in records:
        # If the broker is down, the sweeper enqueues them all later.
        if record.task_id and not record.waits and not broker.enqueue(record.task_id):
            return
