"""Works out, with the gate's own code, who may call a live tool and who could call a proposed one."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from django.utils.translation import gettext as _

from registry.manifests.kinds.grants import NOBODY
from registry.models import Agent, Capability, Service
from registry.snapshot import AgentEntry, CapabilityEntry, RuleEntry, Snapshot, UserEntry, current_snapshot, reached_by
from registry.snapshot.access import Grants, Rules
from routing.calls.gate.access_changes import NO_USER, UNLISTED_USER, Users, access_changes
from routing.calls.gate.predictions import Prediction, predict
from routing.calls.request import CallRequest
from routing.policy.access import is_granted
from routing.policy.caller import Caller, Decision
from routing.policy.rules import judge

_CALLABLE = (Capability.State.ACTIVE, Capability.State.SHADOW)


@dataclass(frozen=True)
class Access:
    agent: str
    # The end users for whom the prediction holds. None if the agent is granted the tool but can call it for nobody.
    users: Users | None
    prediction: Prediction


def callers_of(snapshot: Snapshot, tool: CapabilityEntry) -> Iterator[Access]:
    """Yield each agent that is granted the tool, by name, once for each answer that its end users can get.

    A call is taken to state the tool's first purpose.
    """
    steps = {each.name: each for each in reached_by(snapshot, tool)}
    # Its callers are those who would gain access if it were added to a registry without it.
    without = replace(_narrowed_to(snapshot, [tool, *steps.values()]), capabilities=steps)
    gains = access_changes(without, replace(without, capabilities=steps | {tool.name: tool}))
    users_of: dict[str, list[Users | None]] = {}
    for gain in gains:
        for name in gain.agents:
            users_of.setdefault(name, []).append(gain.users)
    for name, agent in sorted(snapshot.agents.items()):
        for users in users_of.get(name) or ([None] if is_granted(snapshot, agent, tool) else []):
            context = {"user_id": _sample_user(users), "purpose": next(iter(tool.purposes), "")}
            request = CallRequest(tool.name, {}, context, trace_id="")
            yield Access(name, users, predict(snapshot, Caller(agent), request, params_known=False))


def _narrowed_to(snapshot: Snapshot, tools: list[CapabilityEntry]) -> Snapshot:
    """Return the snapshot with only these tools' services and grants, which makes comparing it quick."""
    routes = [(route.service, tool) for tool in tools for route in tool.routes]
    services = {service: snapshot.services[service] for service, tool in routes if not tool.steps}
    return replace(snapshot, services=services, grants_by_subject=_grants_for(snapshot, routes))


def _grants_for(snapshot: Snapshot, routes: list[tuple[str, CapabilityEntry]]) -> dict[str, Grants]:
    """Return, by subject, the grants that cover any of these pairs of a service and a tool."""
    return {
        subject: Grants(covering)
        for subject, held in snapshot.grants_by_subject.items()
        if (covering := dict.fromkeys(grant for route in routes for grant in held.covering(*route)))
    }


def _sample_user(users: Users | None) -> str:
    return UNLISTED_USER if users is None or users.all_but else next(iter(users.ids), NO_USER)


@dataclass(frozen=True)
class Impact:
    """What publishing a tool would do: the agents that gain, keep or lose it, and what would check their calls."""

    gain: list[str]
    keep: list[str]
    lose: list[str]
    # Those that would gain it when it is switched on.
    later: list[str]
    rules: list[RuleEntry]
    holds: tuple[str, ...]


def impact_of(snapshot: Snapshot, name: str, proposed: CapabilityEntry | None) -> Impact:
    """Compare the live tool of this name with `proposed`, which is None for a deletion."""
    live = snapshot.capabilities.get(name)
    before = _granted_agents(snapshot, live) if live and live.state in _CALLABLE else []
    granted = _granted_agents(snapshot, proposed) if proposed else []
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
    """Yield why a newly granted agent still cannot call a tool: a denial wins, or one of the two is disabled."""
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


def _granted_agents(snapshot: Snapshot, capability: CapabilityEntry) -> list[str]:
    """Return the agents that the present grants would let call the tool.

    Its services may still be in review, so each is taken to be enabled and to have a credential, and each group to have
    a member.
    """
    services = [route.service for route in capability.routes]
    ready: Any = SimpleNamespace(
        name="", enabled=True, credentials_by=Service.CredentialsBy.SHARED, credentials=[], credentials_of={}
    )
    grants = _grants_for(snapshot, [(service, capability) for service in services])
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
    """Return why every call of the tool would need approval, even with no rules."""
    caller = Caller(AgentEntry.of(Agent(pk=0, name="")))
    return judge(replace(snapshot, rules=Rules()), caller, capability, Decision([]), {}, {}).holds
