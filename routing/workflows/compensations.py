"""The compensations that a run owes. A nested run that succeeds hands its own up, for the outer one to make."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from reach_base.text.references import Template
from registry.snapshot.flows import ITEM, Flow, Invocation, Step
from routing.calls.states import Status
from routing.workflows.progress import Progress, Record, Role
from routing.workflows.values import StepFailed, Values


@dataclass(frozen=True)
class Undo:
    """A compensation that can be made."""

    record: Record
    # Raises `StepFailed`.
    params: Callable[[], dict[str, Any]]


def owed(flow: Flow, progress: Progress, values: Values) -> Iterator[Undo]:
    """The compensations that have not been tried, last first."""
    return (undo for undo in _all(flow, progress, values) if undo.record.key not in progress.records)


def hand_up(flow: Flow, progress: Progress, values: Values) -> None:
    """Store a nested run's compensations for the outer run, filled in now as the results they read may be pruned."""
    for undo in owed(flow, progress, values):
        try:
            outcome: dict[str, Any] = {"params": undo.params()}
        except StepFailed as error:
            outcome = {"error": [error.failure.code, error.failure.message]}
        progress.handed_up.append({"key": undo.record.key, "capability": undo.record.capability, **outcome})
    progress.lasting = any(_lasts(flow, record) for record in progress.records.values())


def not_undone(flow: Flow, progress: Progress) -> list[str]:
    """The keys of the calls whose effects stand, after a failed run has made every compensation that it could."""
    records = progress.records.values()
    failed = {(each.step, each.item) for each in records if each.role == Role.UNDO and each.has_failed}
    return [
        each.key
        for each in records
        if _lasts(flow, each) or (_changed_something(each) and (each.step, each.item) in failed)
    ]


def _all(flow: Flow, progress: Progress, values: Values) -> Iterator[Undo]:
    undoable = (each for each in progress.records.values() if each.can_be_undone)
    for done in sorted(undoable, key=lambda each: -each.order):
        record = partial(Record, done.step, done.item, Role.UNDO)
        if undo := _declared(flow, done):
            yield Undo(record(undo.capability), partial(_filled, values, flow.steps[done.step], done, undo.params))
        else:
            yield from (Undo(record(each["capability"], each["key"]), partial(_given, each)) for each in done.handed_up)


def _declared(flow: Flow, done: Record) -> Invocation | None:
    """The `compensate` that the definition gives this call."""
    step = flow.steps[done.step]
    return step.alternative and step.alternative.undo if done.role == Role.ALTERNATIVE else step.main.undo


def _filled(values: Values, step: Step, done: Record, template: Template) -> dict[str, Any]:
    if done.degraded and any(reference.root in (step.id, ITEM) for reference in template.references):
        raise StepFailed("degraded_input", f"The result of {done.key} is degraded ({done.degraded}).")
    return values.params(template, values.local(step, done.item) | {step.id: values.own_result(done)}).value


def _given(handed_up: dict[str, Any]) -> dict[str, Any]:
    if "error" in handed_up:
        raise StepFailed(*handed_up["error"])
    return handed_up["params"]


def _changed_something(record: Record) -> bool:
    return record.role != Role.UNDO and record.side_effect == "applied"


def _lasts(flow: Flow, record: Record) -> bool:
    """Whether it did something for which there is no compensation."""
    if not _changed_something(record) or (record.can_be_undone and _declared(flow, record)):
        return False
    return record.lasting or not (record.nested and record.status == Status.SUCCESS)
