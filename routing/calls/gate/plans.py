"""A plan is a workflow that a request brings in its parameters. It is checked as a saved one is."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

from reach_base.problems import Problem
from reach_base.schemas import Schema, object_schema
from registry.manifests.kinds import workflows
from registry.manifests.kinds.resilience import MAX_TIMEOUT_MS
from registry.models import Action, Capability
from registry.snapshot import CapabilityEntry, Snapshot
from registry.snapshot.flows import INPUT, PLAN
from routing.calls.errors import Refusal, bad_input
from routing.calls.request import CallRequest
from routing.policy.access import usable_capabilities
from routing.policy.caller import Caller

PLAN_FIELDS = workflows.FLOW_FIELDS | {
    INPUT: {"type": "object", "description": "Values for ${input.NAME}, taken as they are."}
}
_VALIDATOR = Schema(object_schema(PLAN_FIELDS, "steps"))
# One evaluation is bounded, but a plan could ask for a slow one for each item of each step.
_LOOP = re.compile(r"\b(?:all|exists\w*|map|filter)(?:\s|//[^\n]*+)*+\(")
_HINT = "Nothing was changed. Correct the plan and send it again."


def compiled(snapshot: Snapshot, caller: Caller, request: CallRequest) -> CapabilityEntry:
    """Check a plan, and make it into a capability that has those steps. Raises a `Refusal`."""
    plan = request.params
    _refuse_if_any(_VALIDATOR.problems(plan) or workflows.definition_problems(plan, None) or _loops(plan))
    row = Capability(id=0, name=PLAN, action=Action.EXECUTE.value, steps=plan["steps"], result=plan.get("result"))
    timeout_ms = min(request.timeout_ms or workflows.DEFAULT_TIMEOUT_MS, MAX_TIMEOUT_MS)
    entry = replace(CapabilityEntry.of(row), timeout_ms=timeout_ms)
    assert entry.flow
    known = cache(lambda: [each.name for each in usable_capabilities(snapshot, caller)])
    _refuse_if_any(workflows.unknown_capabilities(entry.flow, partial(_published, snapshot), known))
    return entry


def check_fit(snapshot: Snapshot, plan: CapabilityEntry) -> None:
    """Check the steps against their tools. Call it after the grants, since its problems tell what the tools take."""
    assert plan.flow
    _refuse_if_any(workflows.call_problems(PLAN, plan.flow, partial(_published, snapshot)))


def _loops(plan: dict[str, Any]) -> Iterator[Problem]:
    for index, step in enumerate(plan["steps"]):
        if _LOOP.search(step.get("when", "")):
            message = f"step {step['id']}: a plan's condition cannot use all, exists, map or filter; use for_each"
            yield Problem(f"steps[{index}].when", message)


def _published(snapshot: Snapshot, name: str) -> CapabilityEntry | None:
    found = snapshot.capabilities.get(name)
    return None if found is None or found.state == Capability.State.DRAFT else found


def _refuse_if_any(problems: Iterable[Problem]) -> None:
    if found := list(problems):
        raise Refusal(422, bad_input("invalid_plan", "validation", _HINT, found))
