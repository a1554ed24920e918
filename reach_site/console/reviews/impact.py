"""Who could call a proposed capability and what would check those calls, by the gate's own code."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from django.utils.translation import gettext as _

from registry.manifests.kinds.grants import NOBODY
from registry.models import Agent, Capability, Service
from registry.snapshot import AgentEntry, CapabilityEntry, RuleEntry, Snapshot, UserEntry, current_snapshot
from registry.snapshot.access import Grants, Rules
from routing.calls.access_changes import UNLISTED_USER, access_changes
from routing.calls.gate.predictions import predict
from routing.calls.request import CallRequest
from routing.policy.caller import Caller, Decision
from routing.policy.rules import judge

_CALLABLE = (Capability.State.ACTIVE, Capability.State.SHADOW)


@dataclass(frozen=True)
class Impact:
    gain: list[str]
    keep: list[str]
    lose: list[str]
    # Those that would gain it when it is switched on.
    later: list[str]
    rules: list[RuleEntry]
    holds: tuple[str, ...]


def impact_of(snapshot: Snapshot, name: str, proposed: CapabilityEntry | None) -> Impact:
    live = snapshot.capabilities.get(name)
    before = _granted(snapshot, live) if live and live.state in _CALLABLE else []
    granted = _granted(snapshot, proposed) if proposed else []
    after = granted if proposed and proposed.state in _CALLABLE else []
    return Impact(
        gain=[agent for agent in after if agent not in before],
        keep=[agent for agent in after if agent in before],
        lose=[agent for agent in before if agent not in after],
        later=[agent for agent in granted if agent not in after],
        rules=[rule for rule in snapshot.rules if proposed and rule.covers(proposed)],
        holds=_holds(snapshot, proposed) if proposed else (),
    )


def why_still_refused(agents: Collection[str], tools: Iterable[str]) -> Iterator[str]:
    """A grant alone may not be enough: a denial wins, and the tool or the agent may be switched off."""
    snapshot = current_snapshot()
    for tool in filter(None, map(snapshot.capabilities.get, tools)):
        for agent in filter(None, map(snapshot.agents.get, agents)):
            request = CallRequest(tool.name, {}, {"user_id": UNLISTED_USER, "purpose": next(iter(tool.purposes), "")})
            found = predict(snapshot, Caller(agent), request, params_known=False)
            names = {"agent": agent.name, "tool": tool.name}
            if found.code == "user_not_granted":
                yield _("agent %(agent)s can call %(tool)s only for certain end users") % names
            elif found.failure:
                text = _("agent %(agent)s still cannot call %(tool)s: %(why)s")
                yield text % (names | {"why": "; ".join(found.reasons).rstrip(".")})


def _granted(snapshot: Snapshot, capability: CapabilityEntry) -> list[str]:
    """Those who would gain it in a registry that has only its grants.

    Its services may be pending, so each is taken to be on and to have a credential, and each group to have a member.
    """
    services = [route.service for route in capability.routes]
    ready: Any = SimpleNamespace(name="", enabled=True, credentials_by=Service.CredentialsBy.SHARED, credentials=[])
    grants = {
        subject: Grants(dict.fromkeys(covering))
        for subject, held in snapshot.grants_by_subject.items()
        if (covering := [grant for service in services for grant in held.covering(service, capability)])
    }
    groups = (each for each in grants if each.startswith("group:") and each != NOBODY)
    without = Snapshot(
        services=dict.fromkeys(services, ready),
        grants_by_subject=grants,
        user_grants=snapshot.user_grants,
        agents=snapshot.agents,
        users={group: UserEntry(group, (group.removeprefix("group:"),)) for group in groups},
    )
    active = replace(capability, state=Capability.State.ACTIVE)
    gains = access_changes(without, replace(without, capabilities={active.name: active}))
    for_anyone = {agent for gain in gains if gain.users.all_but for agent in gain.agents}
    return [
        agent if agent in for_anyone else _("%(agent)s (for certain end users)") % {"agent": agent}
        for agent in sorted({agent for gain in gains for agent in gain.agents})
    ]


def _holds(snapshot: Snapshot, capability: CapabilityEntry) -> tuple[str, ...]:
    caller = Caller(AgentEntry.of(Agent(pk=0, name="")))
    return judge(replace(snapshot, rules=Rules()), caller, capability, Decision([]), {}, {}).holds
