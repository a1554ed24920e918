"""Who could call a proposed capability and what would check those calls, by the gate's own code."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from django.utils.translation import gettext as _

from registry.compiled import AgentEntry, CapabilityEntry, RuleEntry, UserEntry
from registry.compiled.lookup import Rules
from registry.models import Agent, Capability, Service
from registry.snapshot import Snapshot, current_snapshot
from routing.policy.access import decide
from routing.policy.caller import Caller
from routing.policy.decision import Decision
from routing.policy.rules import judge

# No grant can name this end user, since a subject is never that long.
_ANY_USER = UserEntry("?" * 300)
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
            decision = decide(snapshot, Caller(agent, user=_ANY_USER), tool)
            if decision.code == "user_not_granted":
                yield _("agent %(agent)s can call %(tool)s only for certain end users") % {
                    "agent": agent.name,
                    "tool": tool.name,
                }
            elif not decision.routes:
                text = _("agent %(agent)s still cannot call %(tool)s: %(why)s")
                yield text % {"agent": agent.name, "tool": tool.name, "why": "; ".join(decision.reasons)}


def _granted(snapshot: Snapshot, capability: CapabilityEntry) -> list[str]:
    """By grants alone: its services may be pending, so each is taken to be on and to have a credential."""
    ready: Any = SimpleNamespace(enabled=True, credentials_by=Service.CredentialsBy.SHARED, credentials=[])
    assumed = replace(snapshot, services={route.service: ready for route in capability.routes})
    active = replace(capability, state=Capability.State.ACTIVE)
    found = []
    for name, agent in sorted(snapshot.agents.items()):
        decision = decide(assumed, Caller(agent, user=_ANY_USER), active)
        if decision.routes:
            found.append(name)
        elif decision.code == "user_not_granted":
            found.append(_("%(agent)s (for certain end users)") % {"agent": name})
    return found


def _holds(snapshot: Snapshot, capability: CapabilityEntry) -> tuple[str, ...]:
    caller = Caller(AgentEntry.of(Agent(pk=0, name="")))
    return judge(replace(snapshot, rules=Rules()), caller, capability, Decision([]), {}, {}).holds
