"""What the caller is told of a run: the declared result or the error, and a compact trace."""

from typing import Any

from reach_base.text.field_paths import path_text
from registry.snapshot.flows import Flow, Step
from registry.snapshot.shaping import Shaping
from routing.calls.errors import CANCELLED
from routing.calls.states import Status
from routing.results.fields import InvalidResult
from routing.results.shaping import Result, run_stages
from routing.workflows import compensations
from routing.workflows.progress import SKIPPED, Progress, Record, Role
from routing.workflows.values import StepFailed, Values

PENDING, NOT_RUN, UNDONE, UNDO_FAILED = "pending", "not_run", "compensated", "compensation_failed"

_ALL_UNDONE = "The steps that had been done were undone."
_LEFT = "Some steps were carried out and not undone: see not_undone. Do not repeat the call; tell the user."


class Trace:
    """A line for each step of a run, for the envelope's `meta`. It holds nothing that a service said."""

    def __init__(self, flow: Flow, progress: Progress) -> None:
        self._flow, self._progress = flow, progress
        self._lines: dict[str, dict[str, Any]] = {}
        self._had_failed = False

    def as_json(self) -> dict[str, Any]:
        """Works out again only the lines of the steps that have changed. A run's failure changes them all."""
        flow, progress = self._flow, self._progress
        all_changed = not self._lines or self._had_failed != bool(progress.failure)
        for name in flow.steps if all_changed else progress.changed_steps:
            self._lines[name] = _line(flow.steps[name], progress)
        progress.changed_steps.clear()
        self._had_failed = bool(progress.failure)
        waits = list(progress.waits())
        return {"steps": list(self._lines.values())} | ({"waiting_for": waits} if waits else {})


def result_of(flow: Flow, progress: Progress, values: Values, max_output_size: int | None) -> Result:
    """The declared result of a run whose steps have all ended. Raises `StepFailed`."""
    filled = values.result()
    try:
        result = run_stages(filled.value, Shaping.of({}), max_output_size)
    except InvalidResult as error:
        raise StepFailed(error.code, error.message) from None
    if masked := [path_text(tuple(part for part in each.place if isinstance(part, str))) for each in filled.masked]:
        result.meta["masked"] = list(dict.fromkeys(masked))
    read = {reference.root for reference in flow.result.references} & flow.steps.keys()
    statuses = {each.status for name in read for each in progress.latest_records(name)}
    lacking = statuses - {Status.SUCCESS, SKIPPED}
    if cause := values.degraded(flow.steps) or ("step_without_result" if lacking else ""):
        result.meta.update(degraded=True, degraded_because=cause)
    if any(record.more for record in progress.records.values()):
        # The result need not be that list, and the run has no parameter that is known to lead on.
        result.meta["more"] = {"total": None, "next": None}
    return result


def error_of(flow: Flow, progress: Progress) -> tuple[Status, dict[str, Any]]:
    """The status and error of a failed run, with the effects that were not undone."""
    assert progress.failure
    error = progress.failure | {"side_effect": "none"}
    if left := compensations.not_undone(flow, progress):
        error |= {"side_effect": "applied", "retryable": False, "hint": _LEFT, "not_undone": left}
    elif any(record.role == Role.UNDO for record in progress.records.values()):
        error["hint"] = f"{_ALL_UNDONE} {error['hint']}".removesuffix(f" {CANCELLED.hint}")
    cancelled = error["code"] == CANCELLED.code and "step" not in error
    return Status.CANCELLED if cancelled else Status.FAILED, error


def _line(step: Step, progress: Progress) -> dict[str, Any]:
    latest = progress.latest_records(step.id)
    line: dict[str, Any] = {"id": step.id, "capability": step.main.capability}
    line["status"] = _status(step.id, latest, progress)
    if ms := max((record.ms for record in latest), default=0):
        line["latency_ms"] = ms
    if (width := progress.widths.get(step.id)) is not None:
        line["items"] = width
    if any(record.more for record in latest):
        line["more"] = True
    if any(record.held for record in progress.records_by_step[step.id].values()):
        line["held"] = True
    if step.alternative and any(record.role == Role.ALTERNATIVE for record in latest):
        line["on_error"] = step.alternative.capability
    if error := next((record.error for record in latest if record.has_failed), None):
        line["code"] = error["code"]
    return line


def _status(name: str, latest: list[Record], progress: Progress) -> str:
    """One word for all the calls of a step."""
    records = progress.records_by_step[name].values()
    if under_way := {record.status for record in records if record.is_open}:
        return next((each.value for each in (Status.UNKNOWN, Status.AWAITING_APPROVAL) if each in under_way), "running")
    undos = [record for record in records if record.role == Role.UNDO]
    if any(record.has_failed for record in undos):
        return UNDO_FAILED
    failed = next((record for record in latest if record.has_failed), None)
    outcome = progress.outcomes.get(name)
    if failed and not (outcome and outcome.status == Status.SUCCESS and not progress.failure):
        return Status.FAILED.value if failed.status == Status.UNKNOWN else failed.status
    if undos:
        return UNDONE
    if outcome:
        return outcome.status
    if not latest:
        return NOT_RUN if progress.failure else PENDING
    if len(latest) == len(progress.items_of(name)):
        return Status.SUCCESS.value
    return Status.CANCELLED.value if progress.failure else Status.RUNNING.value
