"""Who may call a tool, by the gate's own predictions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from registry.snapshot import CapabilityEntry, Snapshot, reached_by
from registry.snapshot.access import Grants
from routing.calls.access_changes import NO_USER, UNLISTED_USER, Users, access_changes
from routing.calls.gate.predictions import Prediction, predict
from routing.calls.request import CallRequest
from routing.policy.access import is_granted
from routing.policy.caller import Caller


@dataclass(frozen=True)
class Access:
    agent: str
    # Those for whom the prediction holds. None for an agent that is granted the tool and still can call it for nobody.
    users: Users | None
    prediction: Prediction


def callers_of(snapshot: Snapshot, tool: CapabilityEntry) -> Iterator[Access]:
    """By name, each agent that is granted the tool: once for each answer that its end users can get.

    A call is taken to state the purpose that the tool was meant for.
    """
    steps = {each.name: each for each in reached_by(snapshot, tool)}
    # Who gains by adding the tool to a registry without it is who has it.
    without = replace(_concerning(snapshot, [tool, *steps.values()]), capabilities=steps)
    gains = access_changes(without, replace(without, capabilities=steps | {tool.name: tool}))
    users_of: dict[str, list[Users | None]] = {}
    for gain in gains:
        for name in gain.agents:
            users_of.setdefault(name, []).append(gain.users)
    for name, agent in sorted(snapshot.agents.items()):
        for users in users_of.get(name) or ([None] if is_granted(snapshot, agent, tool) else []):
            context = {"user_id": _one_of(users), "purpose": next(iter(tool.purposes), "")}
            request = CallRequest(tool.name, {}, context, trace_id="")
            yield Access(name, users, predict(snapshot, Caller(agent), request, params_known=False))


def _concerning(snapshot: Snapshot, tools: list[CapabilityEntry]) -> Snapshot:
    """With only these tools' services and grants, as comparing two registries reads all that they have."""
    routes = [(route.service, tool) for tool in tools for route in tool.routes]
    grants = {
        subject: Grants(covering)
        for subject, held in snapshot.grants_by_subject.items()
        if (covering := dict.fromkeys(grant for route in routes for grant in held.covering(*route)))
    }
    services = {service: snapshot.services[service] for service, tool in routes if not tool.steps}
    return replace(snapshot, services=services, grants_by_subject=grants)


def _one_of(users: Users | None) -> str:
    return UNLISTED_USER if users is None or users.all_but else next(iter(users.ids), NO_USER)
