from collections.abc import Iterator
from functools import cache

from django.db.models import QuerySet

from reach_base.problems import InvalidInput, Problem, raise_if_any
from reach_base.schema_check import schema_problems
from reach_base.schemas import Schema, object_schema
from registry import ownership
from registry.adapters import adapter_class
from registry.kinds.base import DESCRIPTION, NAME, Document, Kind, Writing, named
from registry.models import Action, Capability, Person, Route, Service

MAX_TIMEOUT_MS = 600_000

_ROUTE = {"type": "object", "required": ["service"], "properties": {"service": NAME}}


class CapabilityKind(Kind[Capability]):
    section = "capabilities"
    label = "capability"
    model = Capability
    schema = object_schema(
        {
            "name": NAME,
            "description": DESCRIPTION,
            "tags": {
                "type": "array",
                "items": {"type": "string", "minLength": 1, "maxLength": 64},
                "maxItems": 50,
                "default": [],
            },
            "action": {"enum": Action.values},
            "state": {"enum": Capability.State.values, "default": "active"},
            "adapter": {"type": "string"},
            "input_schema": {"type": "object", "default": {"type": "object", "properties": {}}},
            "endpoint_config": {"anyOf": [_ROUTE, {"type": "array", "items": _ROUTE, "minItems": 1, "maxItems": 10}]},
            "permission_required": {"type": "string", "pattern": r"^[^\s*]{0,100}$", "default": ""},
            "idempotent": {"type": "boolean", "default": False},
            "timeout_ms": {"type": "integer", "minimum": 1, "maximum": MAX_TIMEOUT_MS, "default": 10_000},
            "retries": {"type": "integer", "minimum": 0, "maximum": 10, "default": 2},
            "max_output_size": {"type": "integer", "minimum": 256, "maximum": 2**31 - 1},
        },
        *("name", "endpoint_config"),
    )
    columns = (
        *("name", "description", "tags", "action", "state", "input_schema", "permission_required"),
        *("idempotent", "timeout_ms", "retries", "max_output_size"),
    )
    unsupported = (
        *("requires_approval", "sensitivity", "purposes", "examples", "output_schema"),
        *("rename", "mask", "summary_fields", "fallback", "cost"),
    )
    owner_fields = frozenset({"description", "tags"})

    def rows(self) -> QuerySet[Capability]:
        return Capability.objects.prefetch_related("routes__service")

    def owned_by(self, person: Person) -> QuerySet[Capability]:
        return ownership.owned_capabilities(person)

    def check(self, document: Document) -> Iterator[Problem]:
        schema = document["input_schema"]
        yield from (problem.under("input_schema") for problem in schema_problems(schema))
        if schema.get("type") != "object":
            yield Problem("input_schema.type", "must be 'object', because parameters are named")

    def related_values(self, row: Capability) -> Document:
        routes = [{"service": route.service.name, **route.endpoint} for route in row.routes.all()]
        return {"endpoint_config": routes[0] if len(routes) == 1 else routes}

    def save(self, row: Capability, document: Document, writing: Writing) -> None:
        routes = [_checked_route(field, config, document) for field, config in _route_configs(document)]
        # A capability is a read only if every way of carrying it out is.
        implied = {adapter_class(route.service.adapter).default_action(route.endpoint) for route in routes}
        action = document.get("action", "read" if implied == {"read"} else "write")
        super().save(row, document | {"action": action}, writing)
        row.routes.all().delete()
        for position, route in enumerate(routes):
            route.capability, route.position = row, position
        Route.objects.bulk_create(routes)

    def after_change(self, row: Capability, writing: Writing) -> None:
        row.version += 1
        row.save(update_fields=["version"])
        row.versions.create(number=row.version, document=self.document(row), author=writing.author.name)


def _route_configs(document: Document) -> list[tuple[str, Document]]:
    config = document["endpoint_config"]
    if isinstance(config, dict):
        return [("endpoint_config", config)]
    return [(f"endpoint_config[{index}]", item) for index, item in enumerate(config)]


def _checked_route(field: str, config: Document, document: Document) -> Route:
    service = named(Service, config["service"], f"{field}.service")
    if document.get("adapter", service.adapter) != service.adapter:
        raise InvalidInput(Problem("adapter", f"must be '{service.adapter}', the adapter of {service}"))
    endpoint = {name: value for name, value in config.items() if name != "service"}
    problems = _endpoint_schema(service.adapter).problems(endpoint) or adapter_class(service.adapter).check_endpoint(
        endpoint, document["input_schema"]
    )
    raise_if_any(problem.under(field) for problem in problems)
    return Route(service=service, endpoint=endpoint)


@cache
def _endpoint_schema(adapter: str) -> Schema:
    return Schema(adapter_class(adapter).endpoint_schema)
