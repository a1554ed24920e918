"""Checks an accepted call again before each attempt, and says where it may go."""

from collections.abc import Sequence
from dataclasses import dataclass

from approvals.panel import UNREVIEWED
from registry.models import Capability
from registry.snapshot import CapabilityEntry, CredentialEntry, RouteEntry, ServiceEntry, Snapshot, definition_digest
from registry.snapshot.capabilities import READ_RESOURCE
from routing.calls.errors import ASK_AN_ADMIN, DAMAGED, Failure, Refusal, changed, denial
from routing.calls.links import link_access
from routing.calls.models import Call
from routing.calls.states import Status
from routing.policy.access import decide, mapped_credential, workflow_denial
from routing.policy.caller import Caller, Decision, TokenScope
from routing.policy.console_tests import ConsoleTestDenied, decide_console_test, marked_if_unreviewed, tester
from routing.policy.rules import judge_again
from routing.resilience.routes import unpaused_routes

KEY_REVOKED = Decision(["the key has been revoked or has expired"], code="key_revoked")


class Stopped(Exception):
    """The call may go no further."""

    def __init__(self, status: Status, failure: Failure) -> None:
        super().__init__(failure.message)
        self.status = status
        self.failure = failure


@dataclass(frozen=True)
class Target:
    capability: CapabilityEntry
    route: RouteEntry
    service: ServiceEntry
    credential: CredentialEntry | None

    @property
    def credential_name(self) -> str:
        return self.credential.name if self.credential else ""


def permitted_targets(snapshot: Snapshot, call: Call) -> dict[int, Target]:
    """Check an accepted call against the registry, and give its targets by route position, best first.

    There is at least one, or it raises `Stopped` or `Paused`.
    """
    if not call.readable_request:
        raise Stopped(Status.FAILED, DAMAGED)
    caller, capability, decision = (_tester_access if "trial" in call.request else _agent_access)(snapshot, call)
    if decision.routes and not capability.links_of:
        decision = judge_again(snapshot, caller, capability, decision, call.request)
    if not decision.routes:
        raise _denied(decision)
    if caller.console_test:
        decision = marked_if_unreviewed(snapshot, capability, decision)
    if decision.holds and capability.state != Capability.State.SHADOW and not _is_approved(call, decision):
        raise _denied(Decision([f"it now needs approval: {hold}" for hold in decision.holds], code="approval_required"))
    # A grant given since the call was accepted opens no new route, as its approvers did not see that one.
    allowed = [call.route] if call.stays_on_route else call.request["routes"]
    if not (routes := [route for route in decision.routes if route.position in allowed]):
        raise _denied(Decision([f"the route to {call.service} is no longer allowed"], code="not_granted"))
    return with_credentials(
        snapshot, caller, capability, unpaused_routes(snapshot, call.agent, call.sends_write, routes)
    )


def _agent_access(snapshot: Snapshot, call: Call) -> tuple[Caller, CapabilityEntry, Decision]:
    key = snapshot.keys_by_id.get(call.key_id)
    if key is None or key.expired:
        raise _denied(KEY_REVOKED)
    caller = Caller(key.agent, key, user=snapshot.user(call.user))
    if call.capability == READ_RESOURCE:
        try:
            return caller, *link_access(snapshot, caller, call.request["params"])
        except Refusal as refusal:
            raise Stopped(Status.DENIED if refusal.status == 403 else Status.FAILED, refusal.failure) from None
    capability = _unchanged(snapshot, call, snapshot.capabilities.get(call.capability))
    revoked = workflow_denial(snapshot, caller, call.request["within"]) if call.run_id else None
    return caller, capability, revoked or decide(snapshot, caller, capability)


def _tester_access(snapshot: Snapshot, call: Call) -> tuple[Caller, CapabilityEntry, Decision]:
    try:
        caller = tester(call.agent_id, call.request["trial"])
        capability, decision = decide_console_test(snapshot, caller, call.request["params"])
    except ConsoleTestDenied as denied:
        raise _denied(denied.decision) from None
    return caller, _unchanged(snapshot, call, capability), decision


def _unchanged(snapshot: Snapshot, call: Call, capability: CapabilityEntry | None) -> CapabilityEntry:
    if capability is None or definition_digest(snapshot, capability) != call.definition:
        raise Stopped(Status.FAILED, changed(call.capability))
    return capability


def _is_approved(call: Call, decision: Decision) -> bool:
    approval = call.request.get("approval", {})
    # A tool's own approvers cannot vouch for a test that has since stopped being that tool.
    if UNREVIEWED in decision.holds and UNREVIEWED not in approval.get("reasons", ()):
        return False
    return bool(approval.get("approvers"))


def with_credentials(
    snapshot: Snapshot, caller: Caller, capability: CapabilityEntry, routes: Sequence[RouteEntry]
) -> dict[int, Target]:
    """Pair each route with its credential, leaving out those whose credential cannot be used. Raises `Stopped`."""
    if capability.flow:
        return {}
    targets, causes = {}, []
    for route in routes:
        service = snapshot.services[route.service]
        credential = mapped_credential(service, capability, caller)
        if credential and credential.problem:
            causes.append(credential.problem)
        else:
            targets[route.position] = Target(capability, route, service, credential)
    if not targets:
        message = f"No credential can be used: {'; '.join(causes)}."
        raise Stopped(Status.FAILED, Failure("no_credential", message, ASK_AN_ADMIN, "credential", "system"))
    return targets


def _denied(decision: Decision) -> Stopped:
    return Stopped(Status.DENIED, denial(decision))


def caller_of(snapshot: Snapshot, call: Call, other_key_id: int | None = None) -> Caller | None:
    """Rebuild an accepted call's caller, to make further calls for it. None if its key no longer holds."""
    if (key := snapshot.keys_by_id.get(other_key_id or call.key_id)) is None or key.expired:
        return None
    covered, purpose = call.request.get("token_covers"), call.request["context"].get("purpose", "")
    scope = None if covered is None else TokenScope(call.user, purpose, frozenset(covered))
    return Caller(key.agent, key, scope, snapshot.user(call.user))
