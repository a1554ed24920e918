"""Decides whether a caller may use a capability at all. Nothing is allowed unless a grant says so."""

from collections.abc import Iterable
from dataclasses import replace

from reach_base.event_loop import will_take
from registry.models import Capability, Credential, Service
from registry.snapshot import (
    AgentEntry,
    CapabilityEntry,
    CredentialEntry,
    GrantEntry,
    RouteEntry,
    ServiceEntry,
    Snapshot,
)
from registry.snapshot.capabilities import BY_STEPS
from registry.snapshot.flows import PLAN, Flow
from routing.policy.caller import Caller, Decision

SWITCHED_OFF = ("capability_disabled", "service_disabled")


class NotMapped(Exception):
    """The service needs a credential, and has none that this caller may use."""


def mapped_credential(service: ServiceEntry, capability: CapabilityEntry, caller: Caller) -> CredentialEntry | None:
    """Choose the credential for a call: a read-only one if that will do, else the most specifically mapped.

    Returns None for a service that needs none. Raises `NotMapped`.
    """
    if service.credentials_by == Service.CredentialsBy.SHARED:
        if not service.credentials:
            return None
        offered, whose = service.credentials, ""
    else:
        holder = (service.credentials_by == Service.CredentialsBy.USER and caller.user) or caller.agent
        offered = [each for subject in holder.subjects for each in service.credentials_of.get(subject, ())]
        whose = f" for {caller.agent.name}" if holder is caller.agent else " for the user"
    # A link may mean something only in the session that gave it.
    is_read = (capability.links_of[-1] if capability.links_of else capability).is_read
    for access in (Credential.Access.READ, Credential.Access.WRITE)[0 if is_read else 1 :]:
        if chosen := next((each for each in offered if each.access == access), None):
            return chosen
    raise NotMapped(f"{service.name} has no credential{whose}{' that may write' if offered else ''}")


def caller_denial(caller: Caller) -> Decision | None:
    """Return the denial that holds whatever the caller asks for, if there is one."""
    if not caller.agent.enabled:
        return Decision([f"agent {caller.agent.name} is disabled"], code="agent_disabled")
    if caller.user is None and caller.agent.requires_user:
        return Decision([f"agent {caller.agent.name} must name its user in user_id"], code="user_required")
    if caller.user and not caller.user.enabled:
        return Decision(["the user is disabled"], code="user_disabled")
    return None


def outside_token(caller: Caller, name: str) -> Decision | None:
    """Return a denial if the caller has a task token that does not cover the capability."""
    if caller.token and caller.token.capabilities is not None and name not in caller.token.capabilities:
        return Decision(["the token does not cover this capability"], code="outside_token")
    return None


def decide(snapshot: Snapshot, caller: Caller, capability: CapabilityEntry) -> Decision:
    """Decide whether the caller may use a capability, and by which routes.

    The result is shared, so do not change it.
    """
    if capability.flow:
        return _decide_workflow(snapshot, caller, capability, capability.flow)
    if denial := caller_denial(caller) or outside_token(caller, capability.name):
        return denial
    key = "access", caller.agent.subjects, snapshot.known_subjects(caller.user)
    return snapshot.remember(capability, key, lambda: _decide_routes(snapshot, caller, capability))


def _decide_routes(snapshot: Snapshot, caller: Caller, capability: CapabilityEntry) -> Decision:
    """Allow the routes that are allowed. If none is, give the reasons of all."""
    by_route = [_decide_route(snapshot, caller, capability, route) for route in capability.routes]
    deciding = [decision for decision in by_route if decision.routes] or by_route
    reasons = dict.fromkeys(reason for decision in deciding for reason in decision.reasons)
    return Decision(list(reasons), tuple(route for each in deciding for route in each.routes), deciding[0].code)


def is_granted(snapshot: Snapshot, agent: AgentEntry, capability: CapabilityEntry) -> bool:
    """Whether the agent's own grants allow the capability. `decide` may still find a reason to deny."""
    grants = (_deciding_grant(snapshot, agent.subjects, capability, route) for route in capability.routes)
    return any(grant and grant.allows for grant in grants)


def workflow_denial(snapshot: Snapshot, caller: Caller, workflows: Iterable[str]) -> Decision | None:
    """Return a denial if the caller has lost the right to run one of these running workflows."""
    for name in workflows:
        if (workflow := snapshot.capabilities.get(name)) is None:
            return Decision([f"{name} has been deleted"], code="workflow_withdrawn")
        if not (decision := _decide_route(snapshot, caller, workflow, BY_STEPS)).routes:
            return replace(decision, code="workflow_withdrawn")
    return None


def usable_capabilities(snapshot: Snapshot, caller: Caller) -> list[CapabilityEntry]:
    """List what the caller may use. Every list of tools, and every hint that names one, goes through this."""
    will_take()
    return [
        capability
        for capability in snapshot.capabilities.values()
        if capability.state == Capability.State.ACTIVE and decide(snapshot, caller, capability).routes
    ]


def _decide_workflow(snapshot: Snapshot, caller: Caller, workflow: CapabilityEntry, flow: Flow) -> Decision:
    """Allow a workflow only if the caller may also run and undo its steps. A plan needs no grant of its own."""
    if workflow.name == PLAN:
        own = caller_denial(caller) or Decision(["each step is granted"], (BY_STEPS,))
    else:
        denial = caller_denial(caller) or outside_token(caller, workflow.name)
        own = denial or _decide_route(snapshot, caller, workflow, BY_STEPS)
    for step in flow.steps.values() if own.routes else ():
        may_do_without = workflow.name != PLAN and (step.optional or step.when is not None)
        for forward in filter(None, (step.main, step.alternative)):
            decision, what = _decide_named(snapshot, caller, forward.capability), f"step {step.id}"
            if decision.routes and forward.undo:
                decision, what = _decide_named(snapshot, caller, forward.undo.capability), f"undoing {what}"
            elif may_do_without or (step.alternative and decision.code in SWITCHED_OFF):
                continue
            if not decision.routes:
                return Decision([f"{what}: {reason}" for reason in decision.reasons], code=decision.code)
    return own


def _decide_named(snapshot: Snapshot, caller: Caller, name: str) -> Decision:
    if (capability := snapshot.capabilities.get(name)) is None:
        return Decision([f"{name} has been deleted"], code="capability_disabled")
    return decide(snapshot, caller, capability)


def _decide_route(snapshot: Snapshot, caller: Caller, capability: CapabilityEntry, route: RouteEntry) -> Decision:
    """Check one route against the agent's grants, the user's grants, and its service's availability."""
    doing = f"{capability.action} {capability.name}"
    if not (agents := _deciding_grant(snapshot, caller.agent.subjects, capability, route)):
        return Decision([f"no grant lets {caller.agent.name} {doing}"], code="not_granted")
    users = _deciding_grant(snapshot, caller.user.subjects, capability, route) if caller.user else None
    if not agents.allows:
        return Decision([f"denied by grant '{agents.text}'"], code="not_granted")
    if users and not users.allows:
        return Decision([f"denied by {_without_user_id(users)}"], code="user_not_granted")
    if not users and snapshot.user_grants and snapshot.user_grants.covering(route.service, capability):
        if caller.user is None:
            return Decision([f"only certain users may {doing}, and no user is named"], code="user_required")
        return Decision([f"no grant lets the user {doing}"], code="user_not_granted")
    reasons = [f"grant '{agents.text}'", *([_without_user_id(users)] if users else [])]
    return availability_denial(snapshot, caller, capability, route) or Decision(reasons, (route,))


def _deciding_grant(
    snapshot: Snapshot, subjects: Iterable[str], capability: CapabilityEntry, route: RouteEntry
) -> GrantEntry | None:
    """Find the grant of these subjects that covers the route. A denial wins."""
    held = filter(None, map(snapshot.grants_by_subject.get, subjects))
    covering = (grant for grants in held for grant in grants.covering(route.service, capability))
    return min(covering, key=lambda grant: grant.allows, default=None)


def availability_denial(
    snapshot: Snapshot, caller: Caller, capability: CapabilityEntry, route: RouteEntry
) -> Decision | None:
    """Return a denial if the capability or its service is switched off, or the caller has no credential there."""
    if capability.state not in (Capability.State.ACTIVE, Capability.State.SHADOW):
        return Decision([f"{capability.name} is switched off"], code="capability_disabled")
    if capability.flow:
        return None
    service = snapshot.services[route.service]
    if not service.enabled:
        return Decision([f"service {service.name} is switched off"], code="service_disabled")
    try:
        mapped_credential(service, capability, caller)
    except NotMapped as cause:
        return Decision([str(cause)], code="no_credential")
    return None


def _without_user_id(grant: GrantEntry) -> str:
    """Name a grant without its user's id, since reasons are kept for good and an id must be erasable."""
    return f"the user's own grant on {grant.resource}" if " user:" in grant.text else f"grant '{grant.text}'"
