"""The pure part of the gate: converts a request's parameters once, and makes every check that it must pass.

Validation, rules, approvers, the duplicate guard, the history and the service all see the converted values.
The checks change nothing, so asking "would this run?" uses the same ones.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from reach_base.files.references import references_in, with_values
from reach_base.problems import InvalidInput, Problem, printable, suggestion
from reach_base.schemas import MAX_PROBLEMS
from reach_base.schemas.long_integers import rounding_problems
from registry import callbacks
from registry.models import Capability
from registry.snapshot import CapabilityEntry, RouteEntry, Snapshot, writes_of
from registry.snapshot.capabilities import READ_RESOURCE
from registry.snapshot.flows import PLAN
from routing.calls.duplicates import Guard
from routing.calls.errors import Failure, Refusal, bad_input, forbidden
from routing.calls.gate import admission, capacity, holds, plans
from routing.calls.gate.admission import Admission, as_accepted, new_run
from routing.calls.gate.attachments import attached
from routing.calls.links import link_access
from routing.calls.request import CallRequest
from routing.policy.access import decide, usable_capabilities, workflow_denial
from routing.policy.caller import Caller, Decision
from routing.policy.console_tests import ConsoleTestDenied, decide_console_test, marked_if_unreviewed
from routing.policy.rules import judge


@dataclass(frozen=True)
class Clearance:
    """What a request that has passed the checks may do."""

    capability: CapabilityEntry
    decision: Decision
    # Those of the decision's routes that no emergency stop has closed.
    routes: Sequence[RouteEntry]

    @property
    def held(self) -> bool:
        """A call to a tool in shadow sends nothing, so nobody is asked to approve it."""
        return bool(self.decision.holds) and self.capability.state != Capability.State.SHADOW


def check(snapshot: Snapshot, caller: Caller, request: CallRequest) -> Admission:
    """Put the request through every check, and make the call that is to be stored. Raises a `Refusal`."""
    clearance = clear(snapshot, caller, request)
    guard, capability = guard_for(snapshot, caller, request, clearance), clearance.capability
    if clearance.held and request.fallback_for:
        raise forbidden(Decision(["a fallback cannot wait for approval"], code="approval_required"))
    approval = holds.hold(guard.call, capability, clearance.decision) if clearance.held else None
    return Admission(snapshot, caller, request, capability, clearance.routes, guard.call, guard, approval)


def clear(snapshot: Snapshot, caller: Caller, request: CallRequest, params_known: bool = True) -> Clearance:
    """Authorize the request, and apply the emergency stops. Raises a `Refusal`.

    With `params_known` off, the checks that need the parameters are left out.
    """
    capability, decision = authorize(snapshot, caller, request, params_known)
    routes: Sequence[RouteEntry] = decision.routes
    # A step is accepted during a pause, and waits in the queue like the rest of what was accepted before it.
    if snapshot.pauses and not request.step:
        routes = capacity.unpaused(snapshot, caller, bool(writes_of(snapshot, capability)), routes)
    return Clearance(capability, decision, routes)


def guard_for(snapshot: Snapshot, caller: Caller, request: CallRequest, clearance: Clearance) -> Guard:
    """Make the unsaved call, and give the duplicate guard that it has yet to pass. Raises a `Refusal`."""
    capability = clearance.capability
    new = new_run if capability.flow else admission.new_call
    call = new(snapshot, caller, request, capability, clearance.decision, capacity.time_left(caller, request))
    return Guard.of(call, request, capability)


def authorize(
    snapshot: Snapshot, caller: Caller, request: CallRequest, params_known: bool = True
) -> tuple[CapabilityEntry, Decision]:
    """Check the grants, the parameters and the rules. Raises a `Refusal`, or gives the decision to run or hold."""
    capability, access = _access(snapshot, caller, request)
    if not access.routes:
        raise forbidden(access)
    if request.only and (request.only == "read") != capability.is_read:
        reason = f"{capability.name} is {'a read' if capability.is_read else 'not a read'}"
        raise forbidden(Decision([reason], code=f"not_a_{request.only}"))
    if request.callback_url and not callbacks.is_registered(caller.agent.id, request.callback_url):
        reason = f"callback_url is not one of the addresses registered for {caller.agent.name}"
        raise forbidden(Decision([reason], code="callback_not_registered"))
    # Any MCP client may have JavaScript behind it. A deliberate repeat has the stored parameters, which are exact.
    from_mcp = request.from_model and not request.repeat_of
    if from_mcp and (rounded := list(islice(rounding_problems(request.given_params), MAX_PROBLEMS))):
        raise invalid_params(rounded)
    if request.attachments and request.attachments.problems:
        raise invalid_params(request.attachments.problems[:MAX_PROBLEMS])
    if capability.links_of:
        return capability, access
    if capability.name == PLAN:
        plans.check_fit(snapshot, capability)
        return capability, access
    if request.subscribed:
        access = _subscribable(snapshot, capability, access, request)
    if params_known:
        _check_params(snapshot, capability, access, request)
    params = request.params if params_known else None
    decision = judge(snapshot, caller, capability, access, params, request.context, request.files)
    if not decision.routes:
        raise forbidden(decision)
    if request.subscribed and decision.holds:
        reasons = [f"a subscription cannot wait for approval: {hold}" for hold in decision.holds]
        raise forbidden(Decision(reasons, code="not_subscribable"))
    return capability, marked_if_unreviewed(snapshot, capability, decision) if caller.console_test else decision


def _access(snapshot: Snapshot, caller: Caller, request: CallRequest) -> tuple[CapabilityEntry, Decision]:
    """Find the capability, and decide by the grants whether the caller may use it."""
    if caller.console_test is None:
        if request.capability == READ_RESOURCE and not (request.subscribed or request.step):
            return link_access(snapshot, caller, request.params)
        # A model that could name a plan as a tool could wrap a write in one, past its repeat window.
        named_by_model = request.from_model and not request.repeat_of
        if request.capability == PLAN and not (request.subscribed or named_by_model):
            capability = plans.compiled(snapshot, caller, request)
        else:
            capability = _find_capability(snapshot, caller, request.capability)
        if step := request.step:
            capability = as_accepted(snapshot, capability, step)
            if denial := workflow_denial(snapshot, caller, step.within):
                raise forbidden(denial)
        return capability, decide(snapshot, caller, capability)
    try:
        return decide_console_test(snapshot, caller, request.params)
    except ConsoleTestDenied as denied:
        raise forbidden(denied.decision) from None


def _subscribable(snapshot: Snapshot, capability: CapabilityEntry, access: Decision, request: CallRequest) -> Decision:
    if not capability.is_read:
        raise forbidden(Decision([f"{capability.name} is not a read"], code="not_subscribable"))
    if request.listener is None:
        return access
    if not (routes := request.listener.routes(snapshot, access.routes)):
        raise forbidden(Decision([f"no feed of {capability.name} is granted"], code="not_granted"))
    return replace(access, routes=routes)


def _find_capability(snapshot: Snapshot, caller: Caller, name: str) -> CapabilityEntry:
    capability = snapshot.capabilities.get(name)
    if capability is None or capability.state == Capability.State.DRAFT:
        nearest = suggestion(name, (usable.name for usable in usable_capabilities(snapshot, caller)))
        message = f"There is no capability named '{printable(name)}'{nearest or '.'}"
        raise Refusal(404, Failure("no_such_capability", message, "Use a name from /v1/tools.", "gate"))
    return capability


def _check_params(snapshot: Snapshot, capability: CapabilityEntry, decision: Decision, request: CallRequest) -> None:
    params = sent = request.params
    if files := request.attachments:
        params, sent = with_values(params, files.for_schema), with_values(sent, files.for_adapters)
    problems = capability.params_schema.problems(params) or [
        problem
        for route in (() if capability.flow else decision.routes)
        for problem in snapshot.services[route.service].adapter.check_params(route.endpoint, sent)
    ]
    if problems:
        raise invalid_params(problems)


def invalid_params(problems: Iterable[Problem]) -> Refusal:
    named = (problem if problem.field else problem.under("params") for problem in dict.fromkeys(problems))
    hint = "Correct the parameters and call again. Ask the user for values you do not have."
    return Refusal(422, bad_input("invalid_params", "validation", hint, named))


def converted(snapshot: Snapshot, caller: Caller, request: CallRequest) -> CallRequest:
    """Give the parameters their real names, their declared types and their defaults. Raises a `Refusal`."""
    if (capability := _capability(snapshot, caller, request)) is None:
        return request
    given = capability.aliases.restore(request.params)
    try:
        params = capability.converted(given)
    except InvalidInput as error:
        raise invalid_params(error.problems) from None
    if request.step and _drops_null(given, params):
        # From a model, null means "left out". From an earlier step it is a value that is missing, such as an amount.
        params = given
    if params is request.params:
        return request
    return replace(request, params=params, unconverted_params=None if params is given else given)


def _drops_null(given: object, converted: object) -> bool:
    """Whether a field that was null has been left out, or given its default."""
    if given is converted:
        return False
    if isinstance(given, dict) and isinstance(converted, dict):
        return any(name not in converted or _drops_null(item, converted[name]) for name, item in given.items())
    if isinstance(given, list) and isinstance(converted, list):
        return any(map(_drops_null, given, converted))
    return given is None


def with_files(snapshot: Snapshot, caller: Caller, request: CallRequest) -> CallRequest:
    """Describe the files that the parameters refer to. Call it once the request's user is settled."""
    found = references_in(request.params)
    return attached(snapshot, caller, request, _capability(snapshot, caller, request), found) if found else request


def _capability(snapshot: Snapshot, caller: Caller, request: CallRequest) -> CapabilityEntry | None:
    """The definition that the checks will use, or None if they will refuse the request for want of one."""
    if caller.console_test:
        with suppress(ConsoleTestDenied):
            return decide_console_test(snapshot, caller, request.params)[0]
        return None
    capability = snapshot.capabilities.get(request.capability)
    if capability is None or capability.state == Capability.State.DRAFT:
        return None
    return as_accepted(snapshot, capability, request.step) if request.step and capability.flow else capability
