"""Predicts a run: asks the gate about each step, with its parameters where they need no earlier step's result."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from django.conf import settings

from reach_base import exact_json
from reach_base.ids import new_id
from reach_base.text.references import ABSENT, Template
from registry.snapshot import Snapshot
from registry.snapshot.flows import INPUT, ITEM, PLAN, Invocation, Step
from routing.calls.errors import Failure
from routing.calls.gate.predictions import Prediction, StepPrediction, Verdict, failing, predict
from routing.calls.request import CallRequest, StepOf
from routing.calls.states import Status
from routing.policy.caller import Caller
from routing.workflows.planner import IN_SHADOW, may_be_replaced, run_error
from routing.workflows.progress import SKIPPED, Progress, Record, Role, StepOutcome, key_of
from routing.workflows.values import StepFailed, Values


def predict_run(
    snapshot: Snapshot, caller: Caller, request: CallRequest, accepted: Prediction, params_known: bool
) -> Prediction:
    """Add to the prediction of an accepted run what its steps would meet."""
    walk = _Walk(snapshot, caller, request, accepted, params_known)
    steps = tuple(walk.steps())
    reached = [step for step in steps if not step.conditional]
    holds = (*accepted.holds, *(f"step {step.key}: {hold}" for step in reached for hold in step.prediction.holds))
    run = replace(accepted, steps=steps, holds=holds, verdict=Verdict.HELD if holds else Verdict.ALLOWED)
    if paused := next((step for step in reached if step.prediction.verdict == Verdict.PAUSED), None):
        reasons = tuple(f"step {paused.key}: {reason}" for reason in paused.prediction.reasons)
        run = replace(run, verdict=Verdict.PAUSED, reasons=reasons)
    return failing(run, walk.failure) if walk.failure else run


class _Walk:
    """Goes through the steps in the order of `planner.Planner`.

    Its progress has an outcome only for a step that is sure to give no result. Any other step's result is unknown.
    """

    def __init__(
        self, snapshot: Snapshot, caller: Caller, request: CallRequest, accepted: Prediction, input_known: bool
    ) -> None:
        assert accepted.clearance and accepted.clearance.capability.flow
        self._snapshot, self._caller, self._request = snapshot, caller, request
        self._flow, self._progress = accepted.clearance.capability.flow, Progress()
        is_plan = request.capability == PLAN
        given = request.params.get(INPUT, {}) if is_plan else request.params
        self._values = Values(self._flow, self._progress, given, lambda _: ABSENT, is_plan, request.files)
        self._run = StepOf(new_id(), "", [], {}, [], guarded=is_plan and not request.allow_duplicate)
        self._unknown = set(self._flow.steps) | (set() if input_known else {INPUT})
        self._perhaps_skipped: set[str] = set()
        # The steps that fail the run, and those that wait for one.
        self._blocked: set[str] = set()
        # A plan can have each of a thousand calls copy its input. Past this, nothing more is filled in.
        self._bytes_left, self._input_bytes = settings.REACH_MAX_REPLY_BYTES, len(exact_json.dumps(given))
        self.failure: Failure | None = None

    def steps(self) -> Iterator[StepPrediction]:
        for step in self._flow.order:
            if self._blocked.intersection(self._flow.after[step.id]):
                self._blocked.add(step.id)
                yield _not_made(step, None, Verdict.NOT_RUN)
            else:
                yield from self._step(step)

    def _step(self, step: Step) -> Iterator[StepPrediction]:
        outcomes = self._progress.outcomes
        if any(outcomes[name].status == SKIPPED for name in step.fed_by & outcomes.keys()):
            yield self._skipped(step)
            return
        # The unknown values that decide whether its calls are made.
        deciding = set(step.fed_by & self._perhaps_skipped)
        try:
            if step.when and ITEM not in step.when.variables:
                if unknown := self._unknown_among(step.when.variables):
                    deciding |= unknown
                elif not self._holds(step, {}):
                    yield self._skipped(step)
                    return
            if deciding:
                self._perhaps_skipped.add(step.id)
            if step.for_each and (unknown := self._unknown_in(step.for_each, {})):
                yield from self._item(step, None, deciding | unknown, unknown)
                return
            items = range(len(self._values.items(step))) if step.for_each else [None]
        except StepFailed as error:
            found = failing(Prediction(step.main.capability, Verdict.DENIED), error.failure)
            yield self._ended(step, None, Role.MAIN, found, deciding, set())
            return
        for item in items:
            yield from self._item(step, item, deciding, set())

    def _item(
        self, step: Step, item: int | None, deciding: set[str], behind_item: set[str]
    ) -> Iterator[StepPrediction]:
        """Predict one call and its alternative. `behind_item` has the unknown values that its list is made from."""
        local = self._values.local(step, item)
        for role, invocation in ((Role.MAIN, step.main), (Role.ALTERNATIVE, step.alternative)):
            assert invocation
            unknown: set[str] = set()
            try:
                if step.when and ITEM in step.when.variables:
                    if undecided := behind_item | self._unknown_among(step.when.variables):
                        deciding = deciding | undecided
                    elif not self._holds(step, local):
                        yield _not_made(step, item, Verdict.SKIPPED)
                        return
                unknown = self._unknown_in(invocation.params, local, behind_item)
                if invocation.undo:
                    self._unknown_in(invocation.undo.params, local, behind_item)
                found = self._ask(key_of(step.id, item, role), invocation, None if unknown else local)
            except StepFailed as error:
                found = failing(Prediction(invocation.capability, Verdict.DENIED), error.failure)
            record = _record(step, item, role, found)
            if role == Role.ALTERNATIVE or not (step.alternative and may_be_replaced(record)):
                yield self._ended(step, item, role, found, deciding, unknown)
                return
            yield StepPrediction(record.key, found, tuple(sorted(deciding | unknown)), bool(deciding))
            if found.steps:
                # A nested run is replaced only if it has left nothing standing.
                deciding = deciding | {step.id}

    def _ask(self, key: str, invocation: Invocation, local: dict[str, Any] | None) -> Prediction:
        """Ask the gate about one call. `local` is None if the parameters are not known."""
        params = {} if local is None else self._values.params(invocation.params, local).value
        request = CallRequest(invocation.capability, params, self._request.context, step=replace(self._run, key=key))
        return predict(self._snapshot, self._caller, request, params_known=local is not None)

    def _ended(
        self, step: Step, item: int | None, role: Role, found: Prediction, deciding: set[str], unknown: set[str]
    ) -> StepPrediction:
        """Note what the call's failure, if that is certain, means for the steps after it."""
        record = _record(step, item, role, found)
        if record.error and not deciding:
            if error := run_error(step, record):
                self._blocked.add(step.id)
                self.failure = self.failure or Failure.of_json(error)
            elif item is None:
                self._gives_no_result(step, Status.FAILED.value)
        return StepPrediction(record.key, found, tuple(sorted(deciding | unknown)), bool(deciding))

    def _skipped(self, step: Step) -> StepPrediction:
        self._gives_no_result(step, SKIPPED)
        return _not_made(step, None, Verdict.SKIPPED)

    def _gives_no_result(self, step: Step, status: str) -> None:
        self._progress.end_step(step.id, StepOutcome(status, 0))
        self._unknown.discard(step.id)

    def _holds(self, step: Step, local: dict[str, Any]) -> bool:
        self._bytes_left -= self._input_bytes
        return self._values.holds(step, local)

    def _unknown_among(self, names: Iterable[str]) -> set[str]:
        unknown = self._unknown if self._bytes_left > 0 else self._unknown | {INPUT, ITEM}
        return unknown.intersection(names)

    def _unknown_in(self, template: Template, local: dict[str, Any], behind_item: Iterable[str] = ()) -> set[str]:
        """The unknown values that a template reads. Raises `StepFailed` if one of the others is missing."""
        roots = {reference.root for reference in template.references}
        unknown = self._unknown_among(roots)
        known = (each for each in template.references if each.root not in unknown and (local or each.root != ITEM))
        self._bytes_left -= self._values.require(known, local).size
        return unknown.union(behind_item if ITEM in roots else ())


def _not_made(step: Step, item: int | None, verdict: Verdict) -> StepPrediction:
    return StepPrediction(key_of(step.id, item), Prediction(step.main.capability, verdict))


def _record(step: Step, item: int | None, role: Role, found: Prediction) -> Record:
    """What the run would note of this call."""
    failure = IN_SHADOW if found.verdict == Verdict.SHADOWED else found.failure
    status, error = (Status.FAILED, failure.as_json()) if failure else (Status.SUCCESS, None)
    return Record(step.id, item, role, found.capability, status=status.value, error=error)
