"""The safeguards that proposals are judged against, worked out once for each version of the registry."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from django.db.models import Q

from registry.adapters.base import Target
from registry.manifests.kinds import KINDS
from registry.models import Grant, Rule, Service
from registry.proposals.endpoints import server_of, targets_of
from registry.proposals.guarded import Guards
from registry.snapshot import CapabilityEntry, GrantEntry, RuleEntry, Snapshot, current_snapshot
from registry.snapshot.access import Grants, Rules

# Past this many edited tools, one new index is quicker than two.
MAX_EDITED = 500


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


class _Endpoints:
    """Finds, among these tools, those whose requests could go to one place, without looking at the rest."""

    def __init__(self, tools: Mapping[str, CapabilityEntry], services: Mapping[str, Service]) -> None:
        self.tools, self._services = tools, services
        self.connections = {name: (service.adapter, service.config) for name, service in services.items()}
        self._trees: dict[str, dict[str, _Step]] = {}

    def tools_at(self, server: str, target: Target) -> list[CapabilityEntry]:
        if server not in self._trees:
            self._trees[server] = self._tree(server)
        root = self._trees[server].get(target.place)
        return root.overlapping(target.steps) if root else []

    @cached_property
    def by_server(self) -> dict[str, list[CapabilityEntry]]:
        servers = {name: server_of(service) for name, service in self._services.items()}
        found: dict[str, list[CapabilityEntry]] = {}
        for tool in self.tools.values():
            for server in () if tool.flow else {servers[route.service] for route in tool.routes}:
                found.setdefault(server, []).append(tool)
        return found

    def _tree(self, server: str) -> dict[str, _Step]:
        places: dict[str, _Step] = {}
        for tool in self.by_server.get(server, ()):
            for target in targets_of(tool, self._services):
                node = places.setdefault(target.place, _Step())
                for step in target.steps:
                    node = node.onward.setdefault(step, _Step())
                node.tools.append(tool)
        return places


class InForce:
    def __init__(self, snapshot: Snapshot, earlier: "InForce | None") -> None:
        self.snapshot, tools = snapshot, snapshot.capabilities
        self.services: dict[str, Service] = {service.name: service for service in KINDS["services"].rows()}
        self.rules = list(Rule.objects.all())
        for_users = Q(subject__startswith="user:") | Q(subject__startswith="group:")
        # The denials, and the grants that close a tool to all but some end users.
        self.restrictions = Grants(map(GrantEntry.of, Grant.objects.filter(Q(effect=Grant.Effect.DENY) | for_users)))
        self._guarded: dict[str, bool] = {}
        # Indexing thousands of tools again after each publication would be slow, so the edited ones get a second index.
        self._all = _Endpoints(tools, self.services)
        self._older: _Endpoints = self._all
        if earlier and all(
            self._all.connections.get(name) == each for name, each in earlier._older.connections.items()
        ):
            self._older = earlier._older
        edited = {name: tool for name, tool in tools.items() if self._older.tools.get(name) is not tool}
        if len(edited) > MAX_EDITED:
            self._older, edited = self._all, {}
        self._edited = _Endpoints(edited, self.services)

    def is_guarded(self, server: str) -> bool:
        if server not in self._guarded:
            tools, rules = self._all.by_server.get(server, ()), Rules(map(RuleEntry.of, self.rules))
            self._guarded[server] = server in Guards(self.services, tools, rules, self.restrictions).guarded_servers()
        return self._guarded[server]

    def tools_at(self, server: str, target: Target) -> list[CapabilityEntry]:
        """Those whose requests could go where this one does."""
        found = [*self._older.tools_at(server, target), *self._edited.tools_at(server, target)]
        return [tool for tool in found if self.snapshot.capabilities.get(tool.name) is tool]


_latest: InForce | None = None


def in_force() -> InForce:
    """Not for use under the registry's lock, where the snapshot would be built from what may be rolled back."""
    global _latest
    snapshot, known = current_snapshot(), _latest
    if known is None or known.snapshot is not snapshot:
        known = _latest = InForce(snapshot, known)
    return known
