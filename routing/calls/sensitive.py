"""Which parameters and results the registry's schemas mark as sensitive."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any, cast

from reach_base.redaction.sensitive_fields import Marks, hide_fields
from reach_base.redaction.summaries import MAX_HIDDEN
from reach_base.text.references import ABSENT, NotText, Reference
from registry.snapshot import CapabilityEntry, current_snapshot
from registry.snapshot.flows import INPUT, ITEM, Step
from routing.calls.models import StoredRequest
from routing.calls.request import CallRequest

Hidden = set[tuple[str, str]]

_known: dict[str, tuple[CapabilityEntry, Marks, Marks]] = {}


def pairs(stored: Iterable[Sequence[str]]) -> Hidden:
    return {(name, text) for name, text in stored}


def storable(hidden: Hidden) -> list[list[str]]:
    """Give hidden values as JSON. One more than the history can look for is enough to make it show no text."""
    return [list(pair) for pair in sorted(hidden)[: MAX_HIDDEN + 1]]


def marks_of(capability: CapabilityEntry) -> Marks:
    return _marks(capability)[0]


def marked_schemas(capability: CapabilityEntry) -> StoredRequest:
    """Give the schemas that mark something, for a call to keep: the capability may change before it ends."""
    on_input, on_output = _marks(capability)
    schemas = {
        "input_schema": on_input.anywhere and capability.input_schema,
        "output_schema": on_output.anywhere and capability.shaping.output_schema,
    }
    return cast(StoredRequest, {name: schema for name, schema in schemas.items() if schema})


def kept_from_history(tools: Sequence[CapabilityEntry]) -> dict[str, Any]:
    """Say what the history may not show of a link from these tools. Their marks cannot say where in it a value is."""
    marked = any(map(marked_schemas, tools))
    schema = {"properties": {"uri": {"x-sensitive": True}}} if marked else None
    return {"input_schema": schema, "hides_reply": marked or any(tool.shaping.kept for tool in tools)}


def hide_in_outcome(outcome: dict[str, Any], schema: dict[str, Any] | None) -> tuple[dict[str, Any], Hidden]:
    """Hide what the schema marks. An error may quote a reply of another shape, so names alone count too."""
    if schema is None:
        return outcome, set()
    names = Marks(schema).names
    parts = {name: hide_fields(part, schema if name == "result" else None, names) for name, part in outcome.items()}
    return {name: part for name, (part, _) in parts.items()}, set().union(*(hidden for _, hidden in parts.values()))


def _marks(capability: CapabilityEntry) -> tuple[Marks, Marks]:
    """Give the marks of the input and output schemas, worked out once for each version of a capability."""
    known = _known.get(capability.name)
    if known is None or known[0] is not capability:
        on_output = Marks(capability.shaping.output_schema or {})
        known = _known[capability.name] = capability, Marks(capability.input_schema), on_output
    return known[1:]


def bound_for_marks(capabilities: Mapping[str, CapabilityEntry], workflow: CapabilityEntry, given: Any) -> Hidden:
    """The values that a workflow or plan will put into its steps' marked parameters, as far as is known before."""

    def known(item: Any, reference: Reference) -> Any:
        value = reference.follow({INPUT: given, ITEM: item}.get(reference.root, ABSENT))
        return "" if value is ABSENT or value is None else value

    def items_of(step: Step) -> list[Any]:
        with suppress(NotText):
            if step.for_each and isinstance(items := step.for_each.fill(partial(known, None)), list) and items:
                return items[: step.max_items]
        return [None]

    hidden: Hidden = set()
    for step in workflow.flow.steps.values() if workflow.flow else ():
        for each, item in product(step.invocations, items_of(step)):
            if (called := capabilities.get(each.capability)) and (called.flow or marks_of(called).anywhere):
                with suppress(NotText):
                    params = each.params.fill(partial(known, item))
                    hidden |= hide_fields(params, called.input_schema)[1]
                    hidden |= bound_for_marks(capabilities, called, params)
    return hidden


def hide_unchecked(request: CallRequest) -> tuple[Any, Hidden]:
    """Hide the marked parameters of a request that has not been validated.

    It may have a field in the wrong place or the tool's name misspelt, so names alone count too.
    """
    capabilities = current_snapshot().capabilities
    if capability := capabilities.get(request.capability):
        marks = marks_of(capability)
        params, hidden = hide_fields(request.params, capability.input_schema if marks.anywhere else None, marks.names)
        return params, hidden | bound_for_marks(capabilities, capability, request.params)
    return hide_fields(request.params, None, {name for each in capabilities.values() for name in marks_of(each).names})
