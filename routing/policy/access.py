"""Decides whether a caller may use a capability. Nothing is allowed unless a grant says so."""

from dataclasses import dataclass

from registry.compiled import AgentEntry, CapabilityEntry, GrantEntry, KeyEntry, RouteEntry
from registry.models import Capability
from registry.snapshot import Snapshot


@dataclass(frozen=True)
class Caller:
    key: KeyEntry

    @property
    def agent(self) -> AgentEntry:
        return self.key.agent


@dataclass(frozen=True)
class Decision:
    reasons: list[str]
    # The routes that the caller may take. With none, the call is denied and `code` says why.
    routes: tuple[RouteEntry, ...] = ()
    code: str = ""


def decide(snapshot: Snapshot, caller: Caller, capability: CapabilityEntry) -> Decision:
    if not caller.agent.enabled:
        return Decision([f"agent {caller.agent.name} is disabled"], code="agent_disabled")
    granted = _granted_routes(snapshot, caller.agent, capability)
    if not granted.routes:
        return granted
    if capability.state not in (Capability.State.ACTIVE, Capability.State.SHADOW):
        return Decision([f"{capability.name} is switched off"], code="capability_disabled")
    routes = tuple(route for route in granted.routes if snapshot.services[route.service].enabled)
    if not routes:
        return Decision([f"service {granted.routes[0].service} is switched off"], code="service_disabled")
    return Decision(granted.reasons, routes)


def usable_capabilities(snapshot: Snapshot, caller: Caller) -> list[CapabilityEntry]:
    """The one filter behind every list of tools and every hint that names one."""
    return [
        capability
        for capability in snapshot.capabilities.values()
        if capability.state == Capability.State.ACTIVE and decide(snapshot, caller, capability).routes
    ]


def _granted_routes(snapshot: Snapshot, agent: AgentEntry, capability: CapabilityEntry) -> Decision:
    subjects = (agent.name, f"type:{agent.type}", "*")
    grants = [grant for subject in subjects for grant in snapshot.grants_by_subject.get(subject, ())]
    deciding = {route.position: _deciding_grant(grants, route, capability) for route in capability.routes}
    reasons = list(dict.fromkeys(f"grant '{grant.text}'" for grant in deciding.values() if grant))
    routes = tuple(route for route in capability.routes if (grant := deciding[route.position]) and grant.allows)
    if routes:
        return Decision(reasons, routes)
    if reasons:
        return Decision([f"denied by {reason}" for reason in reasons], code="not_granted")
    return Decision([f"no grant lets {agent.name} {capability.action} {capability.name}"], code="not_granted")


def _deciding_grant(grants: list[GrantEntry], route: RouteEntry, capability: CapabilityEntry) -> GrantEntry | None:
    """A denial wins."""
    covering = (grant for grant in grants if grant.covers(route.service, capability))
    return min(covering, key=lambda grant: grant.allows, default=None)
