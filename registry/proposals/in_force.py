"""The safeguards that proposals are judged against, worked out once for each version of the registry."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import is_

from django.db.models import Q

from registry.adapters.base import Target
from registry.compiled import CapabilityEntry, GrantEntry, RuleEntry
from registry.compiled.lookup import Grants, Rules
from registry.kinds import KINDS
from registry.models import Grant, Rule, Service
from registry.proposals.endpoints import server_of, targets_of
from registry.proposals.guarded import Guards
from registry.snapshot import Snapshot, current_snapshot


@dataclass
class _Step:
    """A node in the tree of targets. The key None stands for a step that a parameter fills."""

    tools: list[CapabilityEntry] = field(default_factory=list)
    onward: dict[str | None, "_Step"] = field(default_factory=dict)

    def overlapping(self, steps: tuple[str | None, ...]) -> list[CapabilityEntry]:
        nodes = [self]
        for step in steps:
            if step is None:
                nodes = [child for node in nodes for child in node.onward.values()]
            else:
                nodes = [node.onward[key] for node in nodes for key in (step, None) if key in node.onward]
        return [tool for node in nodes for tool in node.tools]


class InForce:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.services: dict[str, Service] = {service.name: service for service in KINDS["services"].rows()}
        self.rules = list(Rule.objects.all())
        for_users = Q(subject__startswith="user:") | Q(subject__startswith="group:")
        # The denials, and the grants that close a tool to all but some end users.
        self.restrictions = Grants(map(GrantEntry.of, Grant.objects.filter(Q(effect=Grant.Effect.DENY) | for_users)))
        self._guarded: dict[str, bool] = {}
        self._trees: dict[str, dict[str, _Step]] = {}

    def is_guarded(self, server: str) -> bool:
        if server not in self._guarded:
            tools, rules = self._tools_by_server.get(server, ()), Rules(map(RuleEntry.of, self.rules))
            self._guarded[server] = server in Guards(self.services, tools, rules, self.restrictions).guarded_servers()
        return self._guarded[server]

    def tools_at(self, server: str, target: Target) -> Iterator[CapabilityEntry]:
        """Those whose requests could go where this one does, found without looking at the server's other tools."""
        if server not in self._trees:
            self._trees[server] = self._tree(server)
        if root := self._trees[server].get(target.place):
            yield from root.overlapping(target.steps)

    def _tree(self, server: str) -> dict[str, _Step]:
        places: dict[str, _Step] = {}
        for tool in self._tools_by_server.get(server, ()):
            for target in targets_of(tool, self.services):
                node = places.setdefault(target.place, _Step())
                for step in target.steps:
                    node = node.onward.setdefault(step, _Step())
                node.tools.append(tool)
        return places

    @cached_property
    def _tools_by_server(self) -> dict[str, list[CapabilityEntry]]:
        servers = {name: server_of(service) for name, service in self.services.items()}
        found: dict[str, list[CapabilityEntry]] = {}
        for tool in self.snapshot.capabilities.values():
            for server in () if tool.flow else {servers[route.service] for route in tool.routes}:
                found.setdefault(server, []).append(tool)
        return found


_latest: InForce | None = None


def in_force() -> InForce:
    """Not for use under the registry's lock, where the snapshot would be built from what may be rolled back."""
    global _latest
    snapshot, known = current_snapshot(), _latest
    if known is None or not _says_the_same(known.snapshot, snapshot):
        known = _latest = InForce(snapshot)
    return known


def _says_the_same(old: Snapshot, new: Snapshot) -> bool:
    """Work on proposals makes a new snapshot out of the old one's parts."""
    if old is new:
        return True
    if old.services is not new.services or len(old.capabilities) != len(new.capabilities):
        return False
    return all(map(is_, old.capabilities.values(), new.capabilities.values()))
