"""A run is accepted with a copy of its definition, and of the workflows nested in it, and keeps to those.

One that needs approval is also held to the capabilities that its steps had then: `pinned["digests"]`.
"""

from dataclasses import replace

from registry.compiled import CapabilityEntry
from registry.compiled.flows import INPUT, PLAN
from registry.models import Capability
from registry.snapshot import Snapshot, definition_digest, reached_by
from routing.calls import admission
from routing.calls.failures import Refusal, changed
from routing.calls.models import Call
from routing.calls.request import CallRequest, StepOf
from routing.calls.sensitive import bound_for_marks, pairs, storable
from routing.policy.caller import Caller
from routing.policy.decision import Decision


def new_run(
    snapshot: Snapshot,
    caller: Caller,
    request: CallRequest,
    workflow: CapabilityEntry,
    decision: Decision,
    budget_ms: int | None,
) -> Call:
    """Like `admission.new_call`. The trace's budget is spent by the steps, and not again by the run."""
    assert workflow.flow
    run = admission.new_call(snapshot, caller, request, workflow, decision)
    run.timeout_ms = min(run.timeout_ms, budget_ms or run.timeout_ms)
    reached = reached_by(snapshot, workflow)
    pinned = {
        "flows": {each.name: each.flow.definition for each in reached if each.flow},
        "digests": {each.name: definition_digest(snapshot, each) for each in reached if decision.holds},
    }
    outer = request.step.pinned if request.step else {}
    given = request.params.get(INPUT, {}) if workflow.name == PLAN else request.params
    hidden = pairs(run.request.get("hidden", ())) | bound_for_marks(snapshot.capabilities, workflow, given)
    run.request |= {
        "flow": workflow.flow.definition,
        "pinned": {part: own | outer.get(part, {}) for part, own in pinned.items()},
        "hidden": storable(hidden),
        "shadow": workflow.state == Capability.State.SHADOW,
        "max_output_size": workflow.max_output_size,
        "in_trace_budget": budget_ms is not None,
    }
    run.sealed_request = run.seal("request", run.request)
    return run


def as_accepted(snapshot: Snapshot, capability: CapabilityEntry, step: StepOf) -> CapabilityEntry:
    """What a step calls. Raises a `Refusal` if that is no longer what was approved."""
    definition = step.pinned.get("flows", {}).get(capability.name)
    if capability.flow and definition:
        return replace(capability, **definition)
    approved = step.pinned.get("digests", {}).get(capability.name)
    if approved and approved != definition_digest(snapshot, capability):
        raise Refusal(409, changed(capability.name))
    return capability
