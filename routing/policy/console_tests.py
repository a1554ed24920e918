"""Decides whether a person may test a definition, published or not, in the console. It runs before each attempt."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from approvals.panel import UNREVIEWED
from registry.access.ownership import owned_services
from registry.lifecycle.safeguards import Safeguards, only_reads, reasons_for_review
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document
from registry.manifests.kinds.capabilities import compiled_entry
from registry.models import Action, Capability, EndUser, Person, Service
from registry.roles import is_admin
from registry.snapshot import AgentEntry, CapabilityEntry, Snapshot, UserEntry
from registry.snapshot.access import Grants
from registry.snapshot.capabilities import polls_of
from routing.policy.access import availability_denial, caller_denial
from routing.policy.caller import Caller, Decision

# No agent's name has a colon, and no agent's id is negative, so no key can see or repeat a test.
TESTER_PREFIX = "console:"
# A test cannot loosen these for a tool that exists.
_SAFEGUARDS = ("tags", "label", "sensitivity", "purposes", "requires_approval", "quorum", "rate_limit")


class ConsoleTestDenied(Exception):
    def __init__(self, reason: str, code: str = "not_granted") -> None:
        super().__init__(reason)
        self.decision = Decision([reason], code=code)


def tester(agent_id: int, document: Document) -> Caller:
    """Build the caller of a console test. `agent_id` is the negative of the person's id. Raises `ConsoleTestDenied`."""
    if (person := Person.objects.filter(pk=-agent_id, is_active=True).first()) is None:
        raise ConsoleTestDenied("the person who asked for the test is no longer active", "user_disabled")
    agent = AgentEntry(agent_id, TESTER_PREFIX + person.username, "console", True, False, None)
    linked = EndUser.objects.filter(person=person).first()
    return Caller(agent, user=UserEntry.of(linked) if linked else None, console_test=(person, document))


def decide_console_test(
    snapshot: Snapshot, caller: Caller, params: Mapping[str, Any]
) -> tuple[CapabilityEntry, Decision]:
    """Compile the tested definition and decide on it, in place of the grants. Raises `ConsoleTestDenied`."""
    assert caller.console_test
    person, document = caller.console_test
    usable = {row.name: row for row in (Service.objects.all() if is_admin(person) else owned_services(person))}
    live, name = snapshot.capabilities.get(document["name"]), document["endpoint_config"]["service"]
    if name not in usable or name not in snapshot.services:
        raise ConsoleTestDenied(f"{name} is not a service of {person.username}'s with an accepted address")
    if live and any(route.service not in usable for route in live.routes):
        raise ConsoleTestDenied(f"{live.name} is another team's tool")
    capability = _compiled(snapshot, usable[name], document)
    capability = replace(capability, action=_judged_action(usable[name], capability, live, params))
    if live:
        capability = replace(capability, **{field: getattr(live, field) for field in _SAFEGUARDS})
    route = capability.routes[0]
    if denial := caller_denial(caller) or _denial(snapshot, caller, capability):
        return capability, denial
    trusted = is_admin(person) or _is_published(capability, live)
    holds = () if trusted else _holds(snapshot, capability)
    allowed = Decision([f"console test by {person.username}"], (route,), holds=holds)
    return capability, availability_denial(snapshot, caller, capability, route) or allowed


def marked_if_unreviewed(snapshot: Snapshot, tested: CapabilityEntry, decision: Decision) -> Decision:
    """Mark a held test of an unpublished tool, so that only admins can approve it."""
    if not decision.holds or _is_published(tested, snapshot.capabilities.get(tested.name)):
        return decision
    return replace(decision, holds=(UNREVIEWED, *decision.holds))


def _compiled(snapshot: Snapshot, service: Service, document: Document) -> CapabilityEntry:
    complete = KINDS["capabilities"].with_defaults({"action": Action.WRITE.value} | document)
    capability = compiled_entry(complete, {service.name: service})
    implied = snapshot.services[service.name].adapter.default_action(capability.routes[0].endpoint)
    return replace(capability, action=document.get("action") or implied)


def _judged_action(
    service: Service, tested: CapabilityEntry, live: CapabilityEntry | None, params: Mapping[str, Any]
) -> str:
    """Choose the action that a test counts as. It cannot escape the live tool's, which rules and denials may name."""
    if live and (not live.is_read or _is_published(tested, live)):
        return live.action
    route = tested.routes[0]
    polls = polls_of(route.options)
    # A parameter can override the method too.
    harmless = all(only_reads(service, each) for each in ({**route.endpoint, "given": dict(params)}, *polls))
    return Action.WRITE.value if tested.is_read and not harmless else tested.action


def _holds(snapshot: Snapshot, tested: CapabilityEntry) -> tuple[str, ...]:
    """Return the reasons why an owner's test of something unpublished needs approval."""
    services = {row.name: row for row in Service.objects.all()}
    denials = [grant for grants in snapshot.grants_by_subject.values() for grant in grants if not grant.allows]
    safeguards = Safeguards(
        services, snapshot.capabilities.values(), snapshot.rules, Grants([*denials, *snapshot.user_grants])
    )
    return tuple(reasons_for_review(tested, services, safeguards.protected_servers()))


def _denial(snapshot: Snapshot, caller: Caller, capability: CapabilityEntry) -> Decision | None:
    subjects = (*caller.agent.subjects, *(caller.user.subjects if caller.user else ()))
    grants = (grant for subject in subjects for grant in snapshot.grants_by_subject.get(subject, ()))
    if any(not grant.allows and grant.covers(capability.routes[0].service, capability) for grant in grants):
        return Decision([f"a grant denies {capability.name} to you"], code="not_granted")
    return None


def _is_published(tested: CapabilityEntry, live: CapabilityEntry | None) -> bool:
    """Whether the tested definition does the same as the active tool's first route."""
    if live is None or live.state != Capability.State.ACTIVE:
        return False
    return replace(live, id=0, idempotent=False, routes=live.routes[:1]).meaning == tested.meaning
