"""What a service's adapter can tell: whether a route may write, whether two lead to one place, where secrets go."""

from collections.abc import Iterable, Mapping

from registry.adapters import adapter_class
from registry.adapters.base import Config, Target
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document
from registry.models import Proposal, Service
from registry.proposals import entries
from registry.snapshot import CapabilityEntry


def only_reads(service: Service, endpoint: Config) -> bool:
    return adapter_class(service.adapter).only_reads(endpoint)


def server_of(service: Service) -> str:
    return adapter_class(service.adapter).server(service.config)


def target_of(service: Service, endpoint: Config) -> Target:
    return adapter_class(service.adapter).target(service.config, endpoint)


def targets_of(tool: CapabilityEntry, services: Mapping[str, Service]) -> list[Target]:
    """Where its requests go, those that poll a job included."""
    requests = [(route.service, route.endpoint) for route in tool.routes]
    requests += [(route.service, route.options["job"]["poll"]) for route in tool.routes if "job" in route.options]
    return [target_of(services[service], endpoint) for service, endpoint in requests]


def addresses_of(service: Service) -> list[str]:
    return adapter_class(service.adapter).addresses(service.config)


def entry_addresses(entry: Document, services: Mapping[str, Service]) -> list[str]:
    """Of a service, or of a credential: its service's and its token server's."""
    if "service" not in entry:
        return addresses_of(services[entry["name"]])
    service = services[entry["service"]]
    issuer = adapter_class(service.adapter).issuer(entry["type"], entry["config"])
    return addresses_of(service) + (issuer.addresses if issuer else [])


def as_proposed(live: Mapping[str, Service], proposals: Iterable[Proposal]) -> dict[str, Service]:
    """The services as they would be with these published. The proposed ones are not saved."""
    services = dict(live)
    for proposal in proposals:
        if proposal.section == "services" and proposal.document:
            entry = entries.merged(proposal, entries.entry_of(KINDS["services"], live.get(proposal.name))) or {}
            services[proposal.name] = Service(name=proposal.name, adapter=entry["adapter"], config=entry["config"])
    return services
