"""Fills in a step's references and evaluates its condition. A masked value is never passed on as if it were real."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings

from reach_base import exact_json
from reach_base.expressions import ExpressionError
from reach_base.files.conditions import contents_in
from reach_base.files.references import Description, with_values
from reach_base.redaction.secrets import MASK
from reach_base.text.references import ABSENT, NotText, Reference, Template
from registry.snapshot.flows import INPUT, ITEM, Flow, Step
from routing.calls.errors import Failure
from routing.calls.states import Status
from routing.workflows.progress import SKIPPED, Progress, Record

_HINT = "The same request will fail again. Tell the user, or call the tools one by one."


class StepFailed(Exception):
    """A step cannot be made, for a reason in the workflow itself."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(code, message, _HINT, "workflow")


@dataclass
class Filled:
    """A template with its references filled in."""

    value: Any = None
    size: int = 0
    # The references that gave something masked.
    masked: list[Reference] = field(default_factory=list)


class Values:
    """What a run's references can read: its input, and the results of the steps that have ended.

    `local` is what only one call can read: its `item`, and for a compensation the result that it undoes.
    """

    def __init__(
        self,
        flow: Flow,
        progress: Progress,
        given: Any,
        result_of: Callable[[Record], Any],
        is_plan: bool = False,
        files: Mapping[str, Description] | None = None,
    ) -> None:
        self._is_plan, self._files = is_plan, files
        self._flow, self._progress, self._result_of = flow, progress, result_of
        self._known: dict[str, Any] = {INPUT: given}
        self._items: dict[str, list[Any]] = {}

    def params(self, template: Template, local: dict[str, Any]) -> Filled:
        filled = self._fill(template, local)
        if filled.masked:
            raise StepFailed("masked_field", f"{filled.masked[0].text} is masked, or has a masked part.")
        if problems := exact_json.value_problems(filled.value):
            raise StepFailed("invalid_params", f"Its parameters cannot be sent: {problems[0]}.")
        return filled

    def require(self, references: Iterable[Reference], local: dict[str, Any]) -> Filled:
        """Raise `StepFailed` unless each of the references could be used in parameters."""
        return self.params(Template([reference.source for reference in references]), local)

    def result(self) -> Filled:
        """The run's result. It goes only to the caller, so it may show masks, and null for a step that gave nothing."""
        filled = self._fill(self._flow.result, {}, lenient=True)
        filled.value = None if filled.value is ABSENT else filled.value
        return filled

    def items(self, step: Step) -> list[Any]:
        if step.id not in self._items:
            assert step.for_each
            filled = self._fill(step.for_each, {})
            if not isinstance(filled.value, list):
                code, what = ("masked_field", "is masked") if filled.masked else ("missing_value", "is not a list")
                raise StepFailed(code, f"Its for_each {what}.")
            if (count := len(filled.value)) > step.max_items:
                raise StepFailed("too_many_items", f"Its for_each has {count} items, and may have {step.max_items}.")
            self._items[step.id] = filled.value
        return self._items[step.id]

    def local(self, step: Step, item: int | None) -> dict[str, Any]:
        return {} if item is None else {ITEM: self.items(step)[item]}

    def own_result(self, record: Record) -> Any:
        return self._result_of(record) if record.status == Status.SUCCESS else ABSENT

    def holds(self, step: Step, local: dict[str, Any]) -> bool:
        """Evaluate the step's `when`. It fails if its answer changes when the masked fields are taken away."""
        condition = step.when
        assert condition
        names = condition.variables & {INPUT, *local, *self._progress.outcomes}
        variables = {name: None if (value := self._root(name, local)) is ABSENT else value for name in names}
        text = exact_json.dumps_text(variables)
        # Each mention may copy its variable, and a plan's author is not trusted with the process's memory.
        mentions = sum(word in names for word in re.findall(r"[A-Za-z_]\w*", step.when_text))
        if self._is_plan and len(text) * mentions > (limit := settings.REACH_MAX_REQUEST_BYTES):
            raise StepFailed("too_large", f"Its condition reads more than {limit:,} bytes.")
        if self._files:
            variables = _with_contents(variables, self._files)
        try:
            answer = condition.holds(variables)
        except ExpressionError as error:
            raise StepFailed("condition_error", f"Its condition could not be checked: {error}.") from None
        if MASK not in text:
            return answer
        with suppress(ExpressionError):
            if condition.holds(_unmasked_part(variables)) == answer:
                return answer
        raise StepFailed("masked_field", "Its condition reads a masked field.")

    def degraded(self, names: Iterable[str]) -> str:
        """The cause, if one of these steps gave a degraded result or was fed by one."""
        outcomes = (self._progress.outcomes.get(name) for name in sorted(names))
        return next((outcome.degraded for outcome in outcomes if outcome and outcome.degraded), "")

    def _fill(self, template: Template, local: dict[str, Any], lenient: bool = False) -> Filled:
        filled = Filled()

        def value_of(reference: Reference) -> Any:
            if (root := self._root(reference.root, local)) is ABSENT:
                if lenient:
                    return None
                raise StepFailed("missing_value", f"{reference.text} has no value, as {reference.root} gave no result.")
            if (value := reference.follow(root)) is ABSENT:
                if reference.root == INPUT:
                    return ABSENT
                raise StepFailed("missing_value", f"{reference.text} has no value: there is no such field.")
            text = exact_json.dumps(value)
            filled.size += len(text)
            if filled.size > (limit := settings.REACH_MAX_REPLY_BYTES):
                raise StepFailed("too_large", f"Its references come to more than {limit:,} bytes.")
            if reference.root != INPUT and MASK.encode() in text:
                filled.masked.append(reference)
            return value

        try:
            filled.value = template.fill(value_of)
        except NotText as error:
            raise StepFailed("missing_value", f"{error} is inside a text, but is no text, number or boolean.") from None
        return filled

    def _root(self, name: str, local: dict[str, Any]) -> Any:
        if name in local:
            return local[name]
        if name not in self._known:
            results = [self.own_result(record) for record in self._progress.latest_records(name)]
            if self._progress.outcomes[name].status in (SKIPPED, Status.FAILED):
                self._known[name] = ABSENT
            elif self._flow.steps[name].for_each:
                self._known[name] = [result for result in results if result is not ABSENT]
            else:
                self._known[name] = results[0]
        return self._known[name]


def _with_contents(variables: dict[str, Any], files: Mapping[str, Description]) -> dict[str, Any]:
    """Show a condition the input's files as a rule sees them, also where the item is one."""
    contents = {(INPUT, *path): each for path, each in contents_in(variables.get(INPUT) or {}, files).items()}
    return with_values(variables, contents | contents_in({ITEM: variables.get(ITEM)}, files))


def _unmasked_part(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unmasked_part(item) for key, item in value.items() if not (MASK in key or _is_mask(item))}
    return [_unmasked_part(item) for item in value] if isinstance(value, list) else value


def _is_mask(value: Any) -> bool:
    return any(map(_is_mask, value)) if isinstance(value, list) else isinstance(value, str) and MASK in value
