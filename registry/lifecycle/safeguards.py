"""Finds the safeguards on a server's tools, which decide what an owner may send or publish without a second person.

A server accepts many spellings of one endpoint, so a safeguard on any tool protects its whole server.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from django.db.models import Q

from registry.adapters import adapter_class
from registry.adapters.base import Config, Target
from registry.manifests.kinds import KINDS
from registry.models import Capability, Grant, Rule, Sensitivity, Service
from registry.snapshot import CapabilityEntry, GrantEntry, RuleEntry, Snapshot, current_snapshot
from registry.snapshot.access import Grants, Rules
from registry.snapshot.capabilities import polls_of

_PLAIN_HEADERS = {"accept", "content-type"}
# Past this many edited tools, one new index is quicker than two.
MAX_EDITED = 500


def only_reads(service: Service, endpoint: Config) -> bool:
    return adapter_class(service.adapter).only_reads(endpoint)


def server_of(service: Service) -> str:
    return adapter_class(service.adapter).server(service.config)


def targets_of(tool: CapabilityEntry, services: Mapping[str, Service]) -> list[Target]:
    """List where a tool's requests go, including those that poll a job."""
    requests = [(services[each.service], each.endpoint) for each in tool.routes]
    requests += [(services[each.service], poll) for each in tool.routes for poll in polls_of(each.options)]
    return [adapter_class(service.adapter).target(service.config, endpoint) for service, endpoint in requests]


@dataclass(frozen=True)
class Safeguards:
    """The tools, rules and grants from which to tell which servers are protected."""

    services: Mapping[str, Service]
    tools: Iterable[CapabilityEntry]
    rules: Rules
    # The denials, and the grants that close a tool to all but some end users.
    restrictions: Grants

    def protected_servers(self) -> set[str]:
        names = {route.service for tool in self.tools if self._is_protected(tool) for route in tool.routes}
        return {server_of(self.services[name]) for name in names if name in self.services}

    def _is_protected(self, tool: CapabilityEntry) -> bool:
        routes = [(self.services[route.service], route) for route in tool.routes if route.service in self.services]
        unenforced = ((at, route) for at, route in routes if not adapter_class(at.adapter).enforces_read_only)
        look_like_reads = (only_reads(service, route.endpoint) for service, route in unenforced)
        return (
            is_held(tool)
            or is_stopped(tool)
            or bool(tool.mask or tool.purposes)
            or tool.sensitivity not in (Sensitivity.PUBLIC, Sensitivity.INTERNAL)
            or bool(self.rules.covering(tool))
            or any(self.restrictions.covering(route.service, tool) for route in tool.routes)
            or (not tool.is_read and any(look_like_reads))
        )


def reasons_for_review(
    tool: CapabilityEntry, services: Mapping[str, Service], protected_servers: set[str]
) -> Iterator[str]:
    """Yield the reasons why a second person must look at this tool's request before it is used."""
    if not tool.is_read:
        yield "it is a write"
    for route in tool.routes:
        if server_of(services[route.service]) in protected_servers:
            yield f"a tool at the address of {route.service} has safeguards"
        names = adapter_class(services[route.service].adapter).header_names(route.endpoint)
        if headers := sorted(name for name in names if name.lower() not in _PLAIN_HEADERS):
            yield f"it sets the headers {', '.join(headers)}"
        if "job" in route.options:
            yield f"it then asks after its job with {route.options['job'].get('poll', 'a GET of its location')}"


def is_held(tool: CapabilityEntry) -> bool:
    return bool(tool.held_by_default) if tool.requires_approval is None else tool.requires_approval


def is_stopped(tool: CapabilityEntry) -> bool:
    return tool.state in (Capability.State.DISABLED, Capability.State.SHADOW)


@dataclass
class _PathNode:
    """A node in the tree of endpoints. The key None stands for a path segment that a parameter fills."""

    tools: list[CapabilityEntry] = field(default_factory=list)
    onward: dict[str | None, "_PathNode"] = field(default_factory=dict)

    def overlapping(self, steps: tuple[str | None, ...]) -> list[CapabilityEntry]:
        nodes = [self]
        for step in steps:
            if step is None:
                nodes = [child for node in nodes for child in node.onward.values()]
            else:
                nodes = [node.onward[key] for node in nodes for key in (step, None) if key in node.onward]
        return [tool for node in nodes for tool in node.tools]


class _EndpointIndex:
    """Finds the tools whose requests could go to one endpoint, without scanning all tools."""

    def __init__(self, tools: Mapping[str, CapabilityEntry], services: Mapping[str, Service]) -> None:
        self.tools, self._services = tools, services
        self.connections = {name: (service.adapter, service.config) for name, service in services.items()}
        self._trees: dict[str, dict[str, _PathNode]] = {}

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

    def _tree(self, server: str) -> dict[str, _PathNode]:
        places: dict[str, _PathNode] = {}
        for tool in self.by_server.get(server, ()):
            for target in targets_of(tool, self._services):
                node = places.setdefault(target.place, _PathNode())
                for step in target.steps:
                    node = node.onward.setdefault(step, _PathNode())
                node.tools.append(tool)
        return places


class SafeguardIndex:
    """The safeguards of one snapshot, indexed for checking many proposals against them."""

    def __init__(self, snapshot: Snapshot, earlier: "SafeguardIndex | None") -> None:
        self.snapshot, tools = snapshot, snapshot.capabilities
        self.services: dict[str, Service] = {service.name: service for service in KINDS["services"].rows()}
        self.rules = list(Rule.objects.all())
        for_users = Q(subject__startswith="user:") | Q(subject__startswith="group:")
        self.restrictions = Grants(map(GrantEntry.of, Grant.objects.filter(Q(effect=Grant.Effect.DENY) | for_users)))
        self._protected: dict[str, bool] = {}
        # Indexing thousands of tools again after each publication would be slow, so the edited ones get a second index.
        self._all = _EndpointIndex(tools, self.services)
        self._older: _EndpointIndex = self._all
        now = self._all.connections
        if earlier and all(now.get(name) == each for name, each in earlier._older.connections.items()):
            self._older = earlier._older
        edited = {name: tool for name, tool in tools.items() if self._older.tools.get(name) is not tool}
        if len(edited) > MAX_EDITED:
            self._older, edited = self._all, {}
        self._edited = _EndpointIndex(edited, self.services)

    def is_protected(self, server: str) -> bool:
        if server not in self._protected:
            tools, rules = self._all.by_server.get(server, ()), Rules(map(RuleEntry.of, self.rules))
            protected = Safeguards(self.services, tools, rules, self.restrictions).protected_servers()
            self._protected[server] = server in protected
        return self._protected[server]

    def tools_on(self, server: str) -> list[CapabilityEntry]:
        return self._all.by_server.get(server, [])

    def tools_at(self, server: str, target: Target) -> list[CapabilityEntry]:
        """List the tools whose requests could go to this target."""
        found = [*self._older.tools_at(server, target), *self._edited.tools_at(server, target)]
        return [tool for tool in found if self.snapshot.capabilities.get(tool.name) is tool]


_latest: SafeguardIndex | None = None


def current_safeguards() -> SafeguardIndex:
    """Return the current snapshot's index. Not for use under the registry's lock, whose changes may be rolled back."""
    global _latest
    snapshot, known = current_snapshot(), _latest
    if known is None or known.snapshot is not snapshot:
        known = _latest = SafeguardIndex(snapshot, known)
    return known
