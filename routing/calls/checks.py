"""Every check that a request must pass. They change nothing, so asking "would this run?" uses the same ones."""

from reach_base.problems import printable, suggestion
from registry.compiled import CapabilityEntry
from registry.models import Capability
from registry.snapshot import Snapshot
from routing.calls.failures import Failure, Refusal, bad_input, forbidden
from routing.calls.request import CallRequest
from routing.policy.access import decide, usable_capabilities
from routing.policy.caller import Caller
from routing.policy.decision import Decision
from routing.policy.rules import judge
from routing.policy.trials import TrialDenied, decide_trial, marked_if_unreviewed


def check(snapshot: Snapshot, caller: Caller, request: CallRequest) -> tuple[CapabilityEntry, Decision]:
    """Raises a `Refusal`, or gives the decision that lets the call run or holds it for approval."""
    capability, access = _access(snapshot, caller, request)
    if not access.routes:
        raise forbidden(access)
    _check_params(snapshot, capability, access, request)
    decision = judge(snapshot, caller, capability, access, request.params, request.context)
    if not decision.routes:
        raise forbidden(decision)
    return capability, marked_if_unreviewed(snapshot, capability, decision) if caller.trial else decision


def _access(snapshot: Snapshot, caller: Caller, request: CallRequest) -> tuple[CapabilityEntry, Decision]:
    if caller.trial is None:
        capability = _find_capability(snapshot, caller, request.capability)
        return capability, decide(snapshot, caller, capability)
    try:
        return decide_trial(snapshot, caller, request.params)
    except TrialDenied as denied:
        raise forbidden(denied.decision) from None


def _find_capability(snapshot: Snapshot, caller: Caller, name: str) -> CapabilityEntry:
    capability = snapshot.capabilities.get(name)
    if capability is None or capability.state == Capability.State.DRAFT:
        nearest = suggestion(name, (usable.name for usable in usable_capabilities(snapshot, caller)))
        message = f"There is no capability named '{printable(name)}'{nearest or '.'}"
        raise Refusal(404, Failure("no_such_capability", message, "Use a name from /v1/tools.", "gate"))
    return capability


def _check_params(snapshot: Snapshot, capability: CapabilityEntry, decision: Decision, request: CallRequest) -> None:
    problems = capability.params_schema.problems(request.params) or [
        problem
        for route in decision.routes
        for problem in snapshot.services[route.service].adapter.check_params(route.endpoint, request.params)
    ]
    if problems:
        named = (problem if problem.field else problem.under("params") for problem in dict.fromkeys(problems))
        hint = "Correct the parameters and call again. Ask the user for values you do not have."
        raise Refusal(422, bad_input("invalid_params", "validation", hint, named))
