"""A workflow's steps, parsed once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

from reach_base import expressions
from reach_base.problems import InvalidInput, Problem
from reach_base.text.references import Template

# The service that grants and the history name for a workflow. No real one can be called this.
WORKFLOW = "workflow"
# What a plan is called. No capability can be.
PLAN = "(plan)"
INPUT, ITEM = "input", "item"

MAX_STEPS = 100
MAX_ITEMS = 100
MAX_CALLS = 1000
MAX_NESTING = 3


@dataclass(frozen=True)
class Invocation:
    """A capability and its parameters, and how to undo that."""

    capability: str
    params: Template
    # Where it stands in its step, such as `on_error.compensate`.
    field: str
    undo: "Invocation | None"

    @classmethod
    def of(cls, entry: Mapping[str, Any], field: str = "") -> "Invocation":
        undo = cls.of(entry["compensate"], f"{field}compensate.") if "compensate" in entry else None
        return cls(entry["capability"], _template(entry.get("params", {}), f"{field}params"), field, undo)


@dataclass(frozen=True)
class Step:
    id: str
    main: Invocation
    alternative: Invocation | None
    when: expressions.Condition | None
    when_text: str
    for_each: Template | None
    max_items: int
    optional: bool
    needs: tuple[str, ...]

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> "Step":
        """Parse a step's manifest entry. Raises `InvalidInput`."""
        try:
            when = expressions.compiled(entry["when"]) if "when" in entry else None
        except expressions.ExpressionError as error:
            raise InvalidInput(Problem("when", str(error))) from None
        items = entry.get("for_each")
        most = 1 if items is None else len(items) if isinstance(items, list) else MAX_ITEMS
        return cls(
            entry["id"],
            Invocation.of(entry),
            Invocation.of(entry["on_error"], "on_error.") if "on_error" in entry else None,
            when,
            entry.get("when", ""),
            None if items is None else _template(items, "for_each"),
            int(entry.get("max_items", most)),
            entry.get("optional", False),
            tuple(entry.get("needs", ())),
        )

    @property
    def invocations(self) -> Iterator[Invocation]:
        for forward in filter(None, (self.main, self.alternative)):
            yield from filter(None, (forward, forward.undo))

    @cached_property
    def fed_by(self) -> frozenset[str]:
        """The names of the steps and inputs that its parameters and `for_each` refer to."""
        templates = filter(None, (self.main.params, self.for_each))
        return frozenset(reference.root for template in templates for reference in template.references)


class Flow:
    """A workflow's parsed steps, which must fit their schema. Only `order` needs the other checks to have passed."""

    def __init__(self, definition: Mapping[str, Any]) -> None:
        self.definition = {"steps": definition["steps"], "result": definition.get("result")}
        self.steps = {step.id: step for step in map(Step.of, definition["steps"])}

    @cached_property
    def after(self) -> dict[str, list[str]]:
        """For each step, those that must end before it starts."""
        return {name: [other for other in self.steps if other in awaited] for name, awaited in self._awaited()}

    @cached_property
    def order(self) -> list[Step]:
        """The steps, each after those that it waits for. Raises `graphlib.CycleError`."""
        return [self.steps[name] for name in TopologicalSorter(self.after).static_order()]

    @cached_property
    def result(self) -> Template:
        """The template of the workflow's result: the declared one, or else the results of the last steps."""
        if (declared := self.definition["result"]) is not None:
            return _template(declared, "result")
        followed = {name for names in self.after.values() for name in names}
        return Template({name: f"${{{name}}}" for name in self.steps if name not in followed})

    @cached_property
    def capabilities(self) -> frozenset[str]:
        return frozenset(each.capability for step in self.steps.values() for each in step.invocations)

    def _awaited(self) -> Iterator[tuple[str, set[str]]]:
        for step in self.steps.values():
            names = {*step.needs, *step.fed_by, *(step.when.variables if step.when else ())}
            for each in step.invocations:
                read = {reference.root for reference in each.params.references}
                # A compensation may read the result that it undoes.
                names |= read - {step.id} if each.field.endswith("compensate.") else read
            yield step.id, names


def _template(value: Any, field: str) -> Template:
    try:
        return Template(value)
    except InvalidInput as error:
        raise InvalidInput(*(problem.under(field) for problem in error.problems)) from None
