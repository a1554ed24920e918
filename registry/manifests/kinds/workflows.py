"""The `workflows` section of a manifest, and the checks of steps, which plans share. Each problem names its step."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, partial
from graphlib import CycleError
from itertools import chain, islice
from typing import Any

from django.db.models import QuerySet

from reach_base.expressions import MAX_LENGTH
from reach_base.problems import InvalidInput, Problem, field_path, invalid, printable, suggestion
from reach_base.schemas import MAX_PROBLEMS, closed, declared_names, object_schema
from reach_base.text.references import Template
from registry.access.approvers import approver_prefetches, named_approvers
from registry.manifests.kinds.base import NAME, BrokenRow, Document, Kind, WriteContext, all_names, no_such
from registry.manifests.kinds.capabilities import CapabilityKind, input_problems, new_version
from registry.manifests.kinds.people import set_approvers
from registry.models import Action, Capability, Workflow
from registry.snapshot import CapabilityEntry
from registry.snapshot.flows import INPUT, ITEM, MAX_CALLS, MAX_ITEMS, MAX_NESTING, MAX_STEPS, Flow, Invocation, Step

Find = Callable[[str], CapabilityEntry | None]
# What can be referred to, each with its fields, or None where any may occur.
Readable = Mapping[str, Collection[str] | None]

_CALL = {"capability": NAME, "params": {"type": "object"}}
_UNDOABLE = _CALL | {"compensate": object_schema(_CALL, "capability")}
_STEP = {
    "id": NAME,
    **_UNDOABLE,
    "needs": {"type": "array", "items": NAME, "maxItems": MAX_STEPS},
    "when": {"type": "string", "minLength": 1, "maxLength": MAX_LENGTH},
    "for_each": {"type": ["string", "array"], "maxItems": MAX_ITEMS},
    "max_items": {"type": "integer", "minimum": 1, "maximum": MAX_ITEMS},
    "optional": {"type": "boolean"},
    "on_error": object_schema(_UNDOABLE, "capability"),
}
FLOW_FIELDS: Document = {
    "steps": {"type": "array", "items": object_schema(_STEP, "id", "capability"), "minItems": 1, "maxItems": MAX_STEPS},
    "result": {},
}
DEFAULT_TIMEOUT_MS = 60_000

_AS_FOR_CAPABILITIES = CapabilityKind.schema["properties"]
_DESCRIBING = ("name", "description", "tags", "examples", "state", "visibility", "input_schema")
_LIMITING = ("permission_required", "max_output_size", "sensitivity", "purposes")
_GOVERNING = ("requires_approval", "approvers", "quorum", "approval_expires_sec", "rate_limit", "repeat_window_sec")


def definition_problems(definition: Document, inputs: Collection[str] | None) -> list[Problem]:
    """Check the steps' syntax, references and order. The definition must already fit `FLOW_FIELDS`."""
    if problems := list(_syntax_problems(definition["steps"])):
        return problems
    flow = Flow(definition)
    try:
        unreadable = _reference_problems(flow, {INPUT: inputs} | dict.fromkeys(flow.steps))
        if problems := list(islice(unreadable, MAX_PROBLEMS)):
            return problems
        assert flow.order
    except InvalidInput as error:
        return list(error.problems)
    except CycleError as error:
        cycle = error.args[1]
        return [_in_step(flow, cycle[0], Problem("", f"waits for itself: {' -> '.join(cycle)}"))]
    return []


def unknown_capabilities(flow: Flow, find: Find, known: Callable[[], Collection[str]]) -> list[Problem]:
    """Report the steps that call a capability that does not exist. `known` gives the names that a hint may suggest."""
    missing = ((step, each) for step in flow.steps.values() for each in step.invocations if not find(each.capability))
    return [
        _in_step(flow, step.id, no_such("capability", each.capability, f"{each.field}capability", known()))
        for step, each in islice(missing, MAX_PROBLEMS)
    ]


def call_problems(name: str, flow: Flow, find: Find) -> list[Problem]:
    """Check the steps against the parameters and results of what they call, and the run's size against its limits."""
    problems = (
        _in_step(flow, step.id, problem)
        for step in flow.steps.values()
        for each in step.invocations
        if (called := find(each.capability))
        for problem in _parameter_problems(each, called)
    )
    results = {step.id: _result_fields(step, find) for step in flow.steps.values()}
    problems_of_both = chain(problems, _reference_problems(flow, {INPUT: None, **results}))
    return list(islice(problems_of_both, MAX_PROBLEMS)) or _size_problems(name, flow, find)


def declared_fields(schema: Document) -> list[str] | None:
    """List the fields that a schema declares, or return None if it allows others too."""
    is_closed = False in (schema.get("additionalProperties"), schema.get("unevaluatedProperties"))
    return declared_names(schema) if is_closed and "patternProperties" not in schema else None


def _syntax_problems(entries: list[Document]) -> Iterator[Problem]:
    seen: set[str] = set()
    for index, entry in enumerate(entries):
        problems = []
        if entry["id"] in (INPUT, ITEM, *seen):
            problems.append(Problem("id", "is used twice" if entry["id"] in seen else "is a reserved word"))
        seen.add(entry["id"])
        if "max_items" in entry and "for_each" not in entry:
            problems.append(Problem("max_items", "needs for_each"))
        elif isinstance(listed := entry.get("for_each"), list) and len(listed) > entry.get("max_items", MAX_ITEMS):
            problems.append(Problem("for_each", "has more items than max_items"))
        try:
            items = Step.of(entry).for_each
            if items and isinstance(items.source, str) and not items.is_reference:
                problems.append(Problem("for_each", "must be a list, or one reference such as ${order.items}"))
        except InvalidInput as error:
            problems += error.problems
        yield from (_named(index, entry["id"], problem) for problem in problems)


def _reference_problems(flow: Flow, readable: Readable) -> Iterator[Problem]:
    for step in flow.steps.values():
        inside = {**readable, ITEM: None} if step.for_each else readable
        problems = chain(
            (no_such("step", name, "needs", flow.steps) for name in step.needs if name not in flow.steps),
            _unreadable(step.for_each, "for_each", readable) if step.for_each else (),
            (Problem("when", text) for text in (step.when.mistakes(inside) if step.when else ())),
            *(_unreadable(each.params, f"{each.field}params", inside) for each in step.invocations),
        )
        yield from (_in_step(flow, step.id, problem) for problem in problems)
    yield from _unreadable(flow.result, "result", readable)


def _unreadable(template: Template, field: str, readable: Readable) -> Iterator[Problem]:
    for reference in template.references:
        root, place = reference.root, field_path([*field.split("."), *reference.place])
        if root not in readable:
            hint = "; only a step with for_each has an item" if root == ITEM else suggestion(root, readable)
            yield Problem(place, f"{reference.text} names no step{hint}")
        elif (fields := readable[root]) is not None and reference.path and reference.path[0] not in fields:
            name = str(reference.path[0])
            yield Problem(place, f"{root} has no field '{printable(name)}'{suggestion(name, fields)}")


def _parameter_problems(invocation: Invocation, called: CapabilityEntry) -> Iterator[Problem]:
    given, taken = called.aliases.restore(invocation.params.source), declared_fields(closed(called.input_schema))
    field = f"{invocation.field}params"
    for name in given:
        if taken is not None and name not in taken:
            yield Problem(field, f"{called.name} takes no '{printable(name)}'{suggestion(name, taken)}")
    for name in called.input_schema.get("required", ()):
        if name not in given:
            yield Problem(field, f"{called.name} requires '{printable(name)}'")


def _result_fields(step: Step, find: Find) -> list[str] | None:
    called = None if step.for_each or step.alternative else find(step.main.capability)
    schema = called and called.shown_schema
    return declared_fields(schema) if schema and schema.get("type") == "object" else None


def _size_problems(name: str, flow: Flow, find: Find) -> list[Problem]:
    """Refuse a workflow that calls itself, is nested too deeply, or could make too many calls."""
    sizes: dict[Any, int] = {}

    def most_calls(inner: Flow, path: tuple[str, ...]) -> int:
        total = 0
        for step in inner.steps.values():
            try:
                total += step.max_items * sum(cost(each.capability, path) for each in step.invocations)
                if total > MAX_CALLS:
                    raise invalid(f"may take a run past {MAX_CALLS} calls; lower a max_items")
            except InvalidInput as error:
                raise InvalidInput(_in_step(flow, step.id, error.problems[0])) if inner is flow else error from None
        return total

    def cost(called: str, path: tuple[str, ...]) -> int:
        if (entry := find(called)) is None or entry.flow is None:
            return 1
        if called in path:
            raise invalid(f"leads to a workflow that calls itself: {' -> '.join((*path, called))}")
        if len(path) == MAX_NESTING:
            raise invalid(f"nests workflows more than {MAX_NESTING} deep")
        if (key := (called, len(path))) not in sizes:
            sizes[key] = 1 + most_calls(entry.flow, (*path, called))
        return sizes[key]

    try:
        most_calls(flow, (name,))
    except InvalidInput as error:
        return list(error.problems)
    return []


def _in_step(flow: Flow, name: str, problem: Problem) -> Problem:
    return _named(list(flow.steps).index(name), name, problem)


def _named(index: int, name: str, problem: Problem) -> Problem:
    return Problem(problem.field, f"step {name}: {problem.message}").under(f"steps[{index}]")


class WorkflowKind(Kind[Workflow]):
    section = "workflows"
    label = "workflow"
    model = Workflow
    schema = object_schema(
        {
            **{name: _AS_FOR_CAPABILITIES[name] for name in _DESCRIBING},
            **FLOW_FIELDS,
            "timeout_ms": _AS_FOR_CAPABILITIES["timeout_ms"] | {"default": DEFAULT_TIMEOUT_MS},
            **{name: _AS_FOR_CAPABILITIES[name] for name in _LIMITING + _GOVERNING},
        },
        *("name", "steps"),
    )
    columns = tuple(name for name in schema["properties"] if name != "approvers")

    def rows(self) -> QuerySet[Workflow]:
        return Workflow.objects.filter(steps__isnull=False).prefetch_related(*approver_prefetches(Capability))

    def check(self, document: Document) -> list[Problem]:
        if problems := list(input_problems(document)):
            return problems
        return definition_problems(document, declared_fields(closed(document["input_schema"])))

    def related_values(self, row: Workflow) -> Document:
        return {"approvers": named_approvers(row)}

    def save(self, row: Workflow, document: Document, context: WriteContext) -> None:
        if not row.pk and Capability.objects.filter(name=document["name"]).exists():
            raise InvalidInput(Problem("name", "is taken by a capability"))
        row.action = Action.EXECUTE
        super().save(row, document, context)
        # Guardian's permissions are those of the table's own model.
        set_approvers(Capability.objects.get(pk=row.pk), document["approvers"], context)

    def after_change(self, row: Workflow, context: WriteContext) -> None:
        row.version += 1
        row.save(update_fields=["version"])
        new_version(row, self.document(row), context).execute()

    def broken_rows(self) -> Iterator[BrokenRow]:
        """Find workflows that no longer fit what they call. None is deleted, so the change is refused instead."""

        @cache
        def find(name: str) -> CapabilityEntry | None:
            row = Capability.objects.filter(name=name).first()
            return CapabilityEntry.of(row) if row else None

        for row in self.rows().prefetch_related(None):
            flow, known = Flow(vars(row)), partial(all_names, Capability)
            for problem in unknown_capabilities(flow, find, known) or call_problems(row.name, flow, find):
                yield BrokenRow(row, problem)
