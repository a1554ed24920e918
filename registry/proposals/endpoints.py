"""What a service's adapter can tell about a route: whether it may write, and whether two lead to one place."""

from registry.adapters import adapter_class
from registry.adapters.base import Config, Target
from registry.models import Service


def only_reads(service: Service, endpoint: Config) -> bool:
    return adapter_class(service.adapter).only_reads(endpoint)


def server_of(service: Service) -> str:
    return adapter_class(service.adapter).server(service.config)


def target_of(service: Service, endpoint: Config) -> Target:
    return adapter_class(service.adapter).target(service.config, endpoint)
