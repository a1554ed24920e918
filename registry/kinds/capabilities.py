from collections.abc import Iterable, Iterator
from functools import cache

from django.db.models import Prefetch, QuerySet

from reach_base.problems import InvalidInput, Problem, printable, raise_if_any, suggestion
from reach_base.schema_check import schema_problems
from reach_base.schemas import Schema, closed, object_schema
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
        return Capability.objects.prefetch_related(Prefetch("routes", Route.objects.select_related("service")))

    def owned_by(self, person: Person) -> QuerySet[Capability]:
        return ownership.owned_capabilities(person)

    def check(self, document: Document) -> Iterator[Problem]:
        schema = document["input_schema"]
        yield from (problem.under("input_schema") for problem in schema_problems(schema) or _undeclared(schema))
        if schema.get("type") != "object":
            yield Problem("input_schema.type", "must be 'object', because parameters are named")

    def related_values(self, row: Capability) -> Document:
        routes = [{"service": route.service.name, **route.endpoint} for route in row.routes.all()]
        return {"endpoint_config": routes[0] if len(routes) == 1 else routes}

    def matches(self, row: Capability, document: Document) -> bool:
        routes = row.routes.all()
        completed = {"action": _implied_action(routes)} | document
        if {route.service.adapter for route in routes} == {document.get("adapter")}:
            del completed["adapter"]
        return super().matches(row, completed)

    def save(self, row: Capability, document: Document, writing: Writing) -> None:
        routes = [_checked_route(field, config, document, writing) for field, config in _route_configs(document)]
        if row.pk:
            row.routes.all().delete()
        super().save(row, {"action": _implied_action(routes)} | document, writing)
        for position, route in enumerate(routes):
            route.capability, route.position = row, position
        Route.objects.bulk_create(routes)

    def after_change(self, row: Capability, writing: Writing) -> None:
        row.version += 1
        row.save(update_fields=["version"])
        row.versions.create(number=row.version, document=self.document(row), author=writing.author.name)


def _undeclared(schema: Document) -> Iterator[Problem]:
    """Undeclared parameters are refused, so requiring one would refuse every call."""
    if closed(schema).get("additionalProperties") is False and "patternProperties" not in schema:
        declared = schema.get("properties", {})
        for name in schema.get("required", ()):
            if name not in declared:
                yield Problem("required", f"'{printable(name)}' is not in properties{suggestion(name, declared)}")


def _route_configs(document: Document) -> list[tuple[str, Document]]:
    config = document["endpoint_config"]
    if isinstance(config, dict):
        return [("endpoint_config", config)]
    return [(f"endpoint_config[{index}]", item) for index, item in enumerate(config)]


def _implied_action(routes: Iterable[Route]) -> str:
    """A capability is a read only if every way of carrying it out is."""
    actions = {adapter_class(route.service.adapter).default_action(route.endpoint) for route in routes}
    return "read" if actions == {"read"} else "write"


def _checked_route(field: str, config: Document, document: Document, writing: Writing) -> Route:
    name = config["service"]
    service = writing.services[name] = writing.services.get(name) or named(Service, name, f"{field}.service")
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
