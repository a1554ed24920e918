"""Converts a request's parameters, once and before any check.

Validation, rules, approvers, the duplicate guard, the history and the service then all see the same values.
"""

from contextlib import suppress
from dataclasses import replace

from reach_base.problems import InvalidInput
from registry.compiled import CapabilityEntry
from registry.models import Capability
from registry.snapshot import Snapshot
from routing.calls.checks import invalid_params
from routing.calls.request import CallRequest
from routing.calls.run_admission import as_accepted
from routing.policy.caller import Caller
from routing.policy.trials import TrialDenied, decide_trial


def converted(snapshot: Snapshot, caller: Caller, request: CallRequest) -> CallRequest:
    """With the parameters' real names, their declared types and their defaults. Raises a `Refusal`."""
    if (capability := _capability(snapshot, caller, request)) is None:
        return request
    given = capability.aliases.restore(request.params)
    try:
        params = capability.converted(given)
    except InvalidInput as error:
        raise invalid_params(error.problems) from None
    if params is request.params:
        return request
    return replace(request, params=params, unconverted_params=None if params is given else given)


def _capability(snapshot: Snapshot, caller: Caller, request: CallRequest) -> CapabilityEntry | None:
    """The definition that the checks will use, or None if they will refuse the request for want of one."""
    if caller.trial:
        with suppress(TrialDenied):
            return decide_trial(snapshot, caller, request.params)[0]
        return None
    capability = snapshot.capabilities.get(request.capability)
    if capability is None or capability.state == Capability.State.DRAFT:
        return None
    return as_accepted(snapshot, capability, request.step) if request.step and capability.flow else capability
