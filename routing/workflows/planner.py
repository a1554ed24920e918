"""Decides what a run does next. It changes only the `Progress` that it is given, and uses no database."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from registry.snapshot.flows import ITEM, Flow, Invocation, Step
from routing.calls.errors import ASK_AN_ADMIN, CANCELLED, Failure
from routing.calls.states import Status
from routing.policy.access import SWITCHED_OFF
from routing.workflows import compensations
from routing.workflows.progress import SKIPPED, Progress, Record, Role, StepOutcome, key_of
from routing.workflows.values import StepFailed, Values

# Starting calls holds the run's row, and on SQLite the database, so a wide step takes several turns.
STARTS_A_TURN, BYTES_A_TURN = 25, 2**20
# After these the caller may do no more, so not even an optional step is passed over.
_FATAL = ("key_revoked", "workflow_withdrawn", "agent_disabled", "user_disabled")
IN_SHADOW = Failure("shadowed", "It is in shadow, so nothing was sent.", ASK_AN_ADMIN, "policy")


@dataclass(frozen=True)
class Start:
    """A call that the run is to make now."""

    record: Record
    params: dict[str, Any]
    # What is left of the run's budget. A compensation has its own time.
    timeout_ms: int | None


class Planner:
    """Plans one turn. Its `spent` arguments are the milliseconds of work done before the step."""

    def __init__(
        self, flow: Flow, progress: Progress, values: Values, budget_ms: int, writes: Callable[[str], bool], now_ms: int
    ) -> None:
        self._flow, self._progress, self._values = flow, progress, values
        self._budget_ms, self._writes, self._now_ms = budget_ms, writes, now_ms
        self._starts: list[Start] = []
        self._bytes = 0
        self._is_paused = progress.is_paused

    @property
    def is_full(self) -> bool:
        """Whether this turn has as many calls to start as it may."""
        return len(self._starts) >= STARTS_A_TURN or self._bytes >= BYTES_A_TURN

    def plan(self) -> list[Start]:
        """Give the calls to make now. Their records are not yet in the progress."""
        progress = self._progress
        if progress.cancelled_by is not None:
            progress.failure = progress.failure or CANCELLED.as_json()
        after, has_ended = self._flow.after, progress.outcomes.__contains__
        for step in self._flow.order:
            if progress.failure:
                break
            if has_ended(step.id):
                continue
            if progress.items_to_plan[step.id] if step.id in progress.widths else all(map(has_ended, after[step.id])):
                self._plan_step(step)
        if progress.failure:
            self._starts, self._bytes = [], 0
            self._plan_compensation()
        return self._starts

    def _plan_step(self, step: Step) -> None:
        progress = self._progress
        spent = max((progress.outcomes[name].spent_ms for name in self._flow.after[step.id]), default=0)
        if step.id not in progress.widths and not self._begin(step, spent):
            return
        to_plan = progress.items_to_plan[step.id]
        for item in sorted(to_plan, key=lambda item: item or 0):
            if self._plan_item(step, item, spent):
                to_plan.discard(item)
        if not (to_plan or any(record.step == step.id for record in progress.open_records())):
            self._end(step, spent)

    def _begin(self, step: Step, spent: int) -> bool:
        """Decide whether the step runs, and for how many items. False if it is skipped or must wait."""
        progress, values = self._progress, self._values
        if self._is_paused:
            return False
        try:
            feeders = step.fed_by & self._flow.steps.keys()
            on_skipped_branch = any(progress.outcomes[name].status == SKIPPED for name in feeders)
            if on_skipped_branch or (step.when and ITEM not in step.when.variables and not values.holds(step, {})):
                progress.end_step(step.id, StepOutcome(SKIPPED, spent, values.degraded(self._inputs(step, step.main))))
                return False
            progress.begin_step(step.id, len(values.items(step)) if step.for_each else None)
        except StepFailed as error:
            progress.begin_step(step.id, None)
            self._fail(Record(step.id, None, Role.MAIN, step.main.capability), error)
        return True

    def _plan_item(self, step: Step, item: int | None, spent: int) -> Record | None:
        """Give the item's latest record, or None while its call or its alternative has yet to be made."""
        record = self._record_or_start(step, item, Role.MAIN, step.main, spent)
        if record and step.alternative and may_be_replaced(record):
            record = self._record_or_start(step, item, Role.ALTERNATIVE, step.alternative, spent + record.ms)
        if record:
            self._progress.failure = self._progress.failure or run_error(step, record)
        return record

    def _record_or_start(
        self, step: Step, item: int | None, role: Role, invocation: Invocation, spent: int
    ) -> Record | None:
        """Give the call's record if it has one. Otherwise plan its start, unless it is skipped or cannot be made."""
        progress, values = self._progress, self._values
        if record := progress.records.get(key_of(step.id, item, role)):
            return record
        if progress.failure or self.is_full or self._is_deferred(step.id) or self._is_paused:
            return None
        record, local = Record(step.id, item, role, invocation.capability), values.local(step, item)
        try:
            if step.when and ITEM in step.when.variables and not values.holds(step, local):
                record.status = SKIPPED
                progress.add(record)
                return record
            if spent >= self._budget_ms:
                raise StepFailed("timeout", f"The run has used up its time budget of {self._budget_ms} ms.")
            record.degraded = self._check_not_degraded(invocation, self._inputs(step, invocation))
            if invocation.undo:
                self._check_undoable(step, invocation.undo, local)
            filled = values.params(invocation.params, local)
            self._bytes += filled.size
            self._starts.append(Start(record, filled.value, self._budget_ms - spent))
        except StepFailed as error:
            return self._fail(record, error)
        return None

    def _end(self, step: Step, spent: int) -> None:
        """Note the outcome of a step whose calls have all ended."""
        progress = self._progress
        records = progress.latest_records(step.id)
        mains = (progress.records[key_of(step.id, each.item)] for each in records)
        times = (each.ms + (0 if each is main else main.ms) for each, main in zip(records, mains, strict=True))
        spent += max(times, default=0)
        if progress.widths[step.id] is None and records[0].has_failed:
            progress.end_step(step.id, StepOutcome(Status.FAILED.value, spent))
            return
        causes = [self._values.degraded(self._inputs(step, step.main)) if step.for_each else ""]
        causes += (each.degraded for each in records)
        if step.for_each and any(each.status not in (Status.SUCCESS, SKIPPED) for each in records):
            causes.append("items_missing")
        progress.end_step(step.id, StepOutcome(Status.SUCCESS.value, spent, next(filter(None, causes), "")))

    def _plan_compensation(self) -> None:
        """Plan the next compensation. They go one at a time, last first, once every other call has ended."""
        progress = self._progress
        if progress.open_records():
            return
        for undo in compensations.owed(self._flow, progress, self._values):
            if self._is_deferred(key_of(undo.record.step, None, Role.UNDO)):
                return
            try:
                self._starts.append(Start(undo.record, undo.params(), None))
                return
            except StepFailed as error:
                self._fail(undo.record, error)

    def _fail(self, record: Record, error: StepFailed) -> Record:
        record.status, record.error = Status.FAILED.value, error.failure.as_json()
        self._progress.add(record)
        return record

    def _check_not_degraded(self, invocation: Invocation, inputs: set[str]) -> str:
        """Refuse a write that is fed by a degraded result. A read may go on, and is given the cause to pass along."""
        if (cause := self._values.degraded(inputs)) and self._writes(invocation.capability):
            source = next(name for name in sorted(inputs) if self._values.degraded([name]))
            message = f"{invocation.capability} is a write, and the result of {source} is degraded ({cause})."
            raise StepFailed("degraded_input", message)
        return cause

    def _check_undoable(self, step: Step, undo: Invocation, local: dict[str, Any]) -> None:
        """Refuse a step whose compensation could not be made, as far as that shows before the step has a result."""
        others = [reference for reference in undo.params.references if reference.root != step.id]
        self._check_not_degraded(undo, {reference.root for reference in others})
        self._values.require(others, local)

    def _inputs(self, step: Step, invocation: Invocation) -> set[str]:
        references = [*invocation.params.references, *(step.for_each.references if step.for_each else ())]
        return {*(reference.root for reference in references), *(step.when.variables if step.when else ())}

    def _is_deferred(self, name: str) -> bool:
        return name in self._progress.deferred and self._progress.deferred[name][1] > self._now_ms


def run_error(step: Step, record: Record) -> dict[str, Any] | None:
    """The error with which this call of the step ends the run, if it does."""
    if not (record.has_failed and record.error) or (step.optional and record.error["code"] not in _FATAL):
        return None
    message = f"Step {record.key} ({record.capability}) failed: {record.error['message']}"
    return record.error | {"message": message, "step": step.id}


def may_be_replaced(record: Record) -> bool:
    """Whether `on_error` may be tried: not after an effect, nor to evade a refusal by a person or the policy."""
    if not (record.has_failed and record.error) or record.side_effect != "none":
        return False
    stage, code = record.error["stage"], record.error["code"]
    refused = stage in ("policy", "approval", "workflow") or code in (CANCELLED.code, "duplicate_write")
    return code in SWITCHED_OFF or not refused
