"""A capability's `endpoint_config` as its routes, each checked by its service's adapter."""

from collections.abc import Iterable
from functools import cache

from reach_base import exact_json
from reach_base.problems import InvalidInput, Problem, raise_if_any
from reach_base.schemas import Schema
from registry.adapters import adapter_class
from registry.kinds import guarding
from registry.kinds.adapters import installed_adapter
from registry.kinds.base import Document, Writing, named
from registry.models import Capability, Route, Service


def route_configs(document: Document) -> list[tuple[str, Document]]:
    config = document["endpoint_config"]
    if isinstance(config, dict):
        return [("endpoint_config", config)]
    return [(f"endpoint_config[{index}]", item) for index, item in enumerate(config)]


def implied_action(routes: Iterable[Route]) -> str:
    """A capability is a read only if every way of carrying it out is."""
    actions = {adapter_class(route.service.adapter).default_action(route.endpoint) for route in routes}
    return "read" if actions == {"read"} else "write"


def config_of(route: Route) -> Document:
    return {"service": route.service.name, **route.endpoint, **route.options}


def routes_kept_without_driver(row: Capability, document: Document) -> list[Route]:
    """Empty unless a driver is missing, and the entry changes nothing that it would have had to check."""
    stored = list(row.routes.all()) if row.pk else []
    if not any(adapter_class(route.service.adapter).unavailable for route in stored):
        return []
    configs = [config for _, config in route_configs(document)]
    before = [list(map(config_of, stored)), row.input_schema, row.action]
    if not exact_json.same(before, [configs, document["input_schema"], document.get("action", row.action)]):
        return []
    return [route_of(route.service, config) for route, config in zip(stored, configs, strict=True)]


def checked_route(field: str, config: Document, document: Document, writing: Writing) -> Route:
    name = config["service"]
    service = writing.services[name] = writing.services.get(name) or named(Service, name, f"{field}.service")
    if document.get("adapter", service.adapter) != service.adapter:
        raise InvalidInput(Problem("adapter", f"must be '{service.adapter}', the adapter of {service}"))
    adapter = installed_adapter(service, f"{field}.service")
    route = route_of(service, config)
    endpoint, options = route.endpoint, route.options
    problems = [*_endpoint_problems(service, endpoint, document["input_schema"]), *guarding.option_problems(options)]
    if not problems:
        action = document.get("action") or adapter.default_action(endpoint)
        raise_if_any(Problem("action", text) for text in adapter.check_action(endpoint, action))
    if job := options.get("job"):
        problems += [
            each.under("job.poll") for each in _endpoint_problems(service, job["poll"], guarding.poll_schema(job))
        ]
        if adapter.deletes(job["poll"]):
            problems.append(Problem("job.poll", "is repeated freely, so it must not delete"))
    raise_if_any(problem.under(field) for problem in problems)
    return route


def route_of(service: Service, config: Document, position: int = 0) -> Route:
    options = {name: value for name, value in config.items() if name in guarding.ROUTE_OPTIONS}
    endpoint = {name: value for name, value in config.items() if name != "service" and name not in options}
    return Route(service=service, endpoint=endpoint, options=options, position=position)


def _endpoint_problems(service: Service, endpoint: Document, input_schema: Document) -> Iterable[Problem]:
    adapter = adapter_class(service.adapter)
    return _endpoint_schema(service.adapter).problems(endpoint) or adapter.check_endpoint(endpoint, input_schema)


@cache
def _endpoint_schema(adapter: str) -> Schema:
    return Schema(adapter_class(adapter).endpoint_schema)
