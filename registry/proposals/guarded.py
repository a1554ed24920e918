"""Which requests an owner may not send, or publish, on their own say.

Servers take many spellings for one endpoint, so a safeguard on any tool counts for its whole server.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from registry.adapters import adapter_class
from registry.models import Capability, Sensitivity, Service
from registry.proposals.endpoints import only_reads, server_of
from registry.snapshot import CapabilityEntry, RouteEntry
from registry.snapshot.access import Grants, Rules

_PLAIN_HEADERS = {"accept", "content-type"}


@dataclass(frozen=True)
class Guards:
    services: Mapping[str, Service]
    tools: Iterable[CapabilityEntry]
    rules: Rules
    # The denials, and the grants that close a tool to all but some end users.
    restrictions: Grants

    def guarded_servers(self) -> set[str]:
        names = {route.service for tool in self.tools if self._is_guarded(tool) for route in tool.routes}
        return {server_of(self.services[name]) for name in names if name in self.services}

    def _is_guarded(self, tool: CapabilityEntry) -> bool:
        routes = [(self.services[route.service], route) for route in tool.routes if route.service in self.services]
        return (
            is_held(tool)
            or is_stopped(tool)
            or bool(tool.mask or tool.purposes)
            or tool.sensitivity not in (Sensitivity.PUBLIC, Sensitivity.INTERNAL)
            or bool(self.rules.covering(tool))
            or any(self.restrictions.covering(route.service, tool) for route in tool.routes)
            or (not tool.is_read and any(_passes_for_a_read(service, route) for service, route in routes))
        )


def doubts(tool: CapabilityEntry, services: Mapping[str, Service], guarded_servers: set[str]) -> Iterator[str]:
    """Why someone else must look at this request first."""
    if not tool.is_read:
        yield "it is a write"
    for route in tool.routes:
        if server_of(services[route.service]) in guarded_servers:
            yield f"a tool at the address of {route.service} has safeguards"
        names = adapter_class(services[route.service].adapter).header_names(route.endpoint)
        if headers := sorted(name for name in names if name.lower() not in _PLAIN_HEADERS):
            yield f"it sets the headers {', '.join(headers)}"
        if "job" in route.options:
            yield f"it then asks after its job with {route.options['job']['poll']}"


def is_held(tool: CapabilityEntry) -> bool:
    return bool(tool.held_by_default) if tool.requires_approval is None else tool.requires_approval


def is_stopped(tool: CapabilityEntry) -> bool:
    return tool.state in (Capability.State.DISABLED, Capability.State.SHADOW)


def _passes_for_a_read(service: Service, route: RouteEntry) -> bool:
    return not adapter_class(service.adapter).enforces_read_only and only_reads(service, route.endpoint)
