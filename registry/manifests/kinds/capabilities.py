"""The `capabilities` section of a manifest, with each one's routes and triggers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

import regex
from django.db.models import Prefetch, QuerySet

from reach_base import exact_json
from reach_base.problems import InvalidInput, Problem, printable, raise_if_any, suggestion
from reach_base.schemas import Schema, closed, declared_names, object_schema
from reach_base.schemas.check import schema_problems
from reach_base.text.triggers import compile_trigger
from registry.access import ownership
from registry.access.approvers import approver_prefetches, eligible_approvers, named_approvers
from registry.adapters import adapter_class
from registry.alerts import close_review
from registry.manifests.kinds import resilience, shaping
from registry.manifests.kinds.base import (
    DESCRIPTION,
    HOST_ONLY,
    NAME,
    WORDS,
    BrokenRow,
    Document,
    Kind,
    WriteContext,
    installed_adapter,
    named,
)
from registry.manifests.kinds.people import APPROVERS, set_approvers
from registry.models import Action, Capability, Person, Route, Sensitivity, Service, Workflow
from registry.snapshot import CapabilityEntry

_WORD = {"type": "string", "pattern": r"\S", "maxLength": 64}
_TRIGGER = object_schema(
    {
        "keywords": {"type": "array", "items": _WORD, "minItems": 1, "maxItems": 10},
        "pattern": {"type": "string", "minLength": 1, "maxLength": 500},
    }
)
_TRIGGERS = {"type": "array", "items": _TRIGGER | {"minProperties": 1}, "maxItems": 20, "default": []}

MAX_APPROVAL_SECONDS = 30 * 24 * 3600
MAX_EXAMPLE_LENGTH = 500

_ROUTE = {"type": "object", "required": ["service"], "properties": {"service": NAME, **resilience.ROUTE_OPTIONS}}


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


def checked_route(field: str, config: Document, document: Document, context: WriteContext) -> Route:
    name = config["service"]
    service = context.services[name] = context.services.get(name) or named(Service, name, f"{field}.service")
    if document.get("adapter", service.adapter) != service.adapter:
        raise InvalidInput(Problem("adapter", f"must be '{service.adapter}', the adapter of {service}"))
    adapter = installed_adapter(service, f"{field}.service")
    route = route_of(service, config)
    endpoint, options = route.endpoint, route.options
    problems = [*_endpoint_problems(service, endpoint, document["input_schema"]), *resilience.option_problems(options)]
    if not problems:
        action = document.get("action") or adapter.default_action(endpoint)
        raise_if_any(Problem("action", text) for text in adapter.check_action(endpoint, action))
    if job := options.get("job"):
        problems += [
            each.under("job.poll") for each in _endpoint_problems(service, job["poll"], resilience.poll_schema(job))
        ]
        if adapter.deletes(job["poll"]):
            problems.append(Problem("job.poll", "is repeated freely, so it must not delete"))
    raise_if_any(problem.under(field) for problem in problems)
    return route


def route_of(service: Service, config: Document, position: int = 0) -> Route:
    options = {name: value for name, value in config.items() if name in resilience.ROUTE_OPTIONS}
    endpoint = {name: value for name, value in config.items() if name != "service" and name not in options}
    return Route(service=service, endpoint=endpoint, options=options, position=position)


def _endpoint_problems(service: Service, endpoint: Document, input_schema: Document) -> Iterable[Problem]:
    adapter = adapter_class(service.adapter)
    return _endpoint_schema(service.adapter).problems(endpoint) or adapter.check_endpoint(endpoint, input_schema)


@cache
def _endpoint_schema(adapter: str) -> Schema:
    return Schema(adapter_class(adapter).endpoint_schema)


def _trigger_problems(document: Document) -> Iterator[Problem]:
    for index, trigger in enumerate(document["triggers"]):
        if "pattern" in trigger:
            field = f"triggers[{index}].pattern"
            yield from (Problem(field, text) for text in _pattern_problems(trigger, document["input_schema"]))


def _pattern_problems(trigger: Document, schema: Document) -> Iterator[str]:
    try:
        pattern = compile_trigger(trigger["pattern"])
    except (regex.error, OverflowError, RecursionError) as error:
        yield f"is not a valid regular expression: {error}"
        return
    if "keywords" not in trigger and pattern.search(""):
        yield "would match every request"
    declared = declared_names(schema)
    for name in pattern.groupindex:
        if name not in declared:
            yield f"its group '{name}' is not a parameter{suggestion(name, declared)}"


class CapabilityKind(Kind[Capability]):
    section = "capabilities"
    label = "capability"
    model = Capability
    schema = object_schema(
        {
            "name": NAME,
            "description": DESCRIPTION,
            "tags": WORDS,
            "examples": WORDS | {"items": {"type": "string", "minLength": 1, "maxLength": MAX_EXAMPLE_LENGTH}},
            "triggers": _TRIGGERS,
            "action": {"enum": Action.values},
            "state": {"enum": Capability.State.values, "default": "active"},
            "visibility": {"enum": Capability.Visibility.values, "default": "everyone"},
            "adapter": {"type": "string"},
            "input_schema": {"type": "object", "default": {"type": "object", "properties": {}}},
            "send_defaults": {"type": "boolean", "default": True},
            "endpoint_config": {"anyOf": [_ROUTE, {"type": "array", "items": _ROUTE, "minItems": 1, "maxItems": 10}]},
            "permission_required": {"type": "string", "pattern": r"^[^\s*]{0,100}$", "default": ""},
            "idempotent": {"type": "boolean", "default": False},
            "timeout_ms": {"type": "integer", "minimum": 1, "maximum": resilience.MAX_TIMEOUT_MS, "default": 10_000},
            "retries": {"type": "integer", "minimum": 0, "maximum": 10, "default": 2},
            **shaping.CAPABILITY_FIELDS,
            "sensitivity": {"enum": Sensitivity.values, "default": "internal"},
            "purposes": WORDS,
            "requires_approval": {"type": "boolean"},
            "approvers": APPROVERS,
            "quorum": {"type": "integer", "minimum": 1, "maximum": 20, "default": 1},
            "approval_expires_sec": {"type": "integer", "minimum": 1, "maximum": MAX_APPROVAL_SECONDS},
            **resilience.CAPABILITY_FIELDS,
        },
        *("name", "endpoint_config"),
    )
    columns = (
        *("name", "description", "tags", "action", "state", "input_schema", "send_defaults", "permission_required"),
        *("idempotent", "timeout_ms", "retries", "examples", "triggers", "visibility"),
        *shaping.CAPABILITY_FIELDS,
        *("sensitivity", "purposes", "requires_approval", "quorum", "approval_expires_sec"),
        *resilience.CAPABILITY_FIELDS,
    )
    open_to_owners = True
    owner_fields = frozenset({"description", "tags", "examples"})
    admin_fields = frozenset({"approvers", "quorum"})

    def rows(self) -> QuerySet[Capability]:
        routes = Prefetch("routes", Route.objects.select_related("service"))
        return Capability.objects.filter(steps__isnull=True).prefetch_related(routes, *approver_prefetches(Capability))

    def owned_by(self, person: Person) -> QuerySet[Capability]:
        return ownership.owned_capabilities(person)

    def is_for_admins(self, name: str, value: object) -> bool:
        return name in self.admin_fields or (name == "requires_approval" and value is False)

    def services_in(self, document: Document) -> list[str]:
        return list(dict.fromkeys(config["service"] for _, config in route_configs(document)))

    def check(self, document: Document) -> Iterator[Problem]:
        yield from list(input_problems(document)) or _trigger_problems(document)
        yield from shaping.capability_problems(document)

    def related_values(self, row: Capability) -> Document:
        routes = [config_of(route) for route in row.routes.all()]
        return {"endpoint_config": routes[0] if len(routes) == 1 else routes, "approvers": named_approvers(row)}

    def matches(self, row: Capability, document: Document) -> bool:
        routes = row.routes.all()
        completed = {"action": implied_action(routes)} | document
        if {route.service.adapter for route in routes} == {document.get("adapter")}:
            del completed["adapter"]
        return super().matches(row, completed)

    def save(self, row: Capability, document: Document, context: WriteContext) -> None:
        require_free_name(row, document["name"])
        if routes := routes_kept_without_driver(row, document):
            document = {"action": row.action} | document
        else:
            routes = [checked_route(field, config, document, context) for field, config in route_configs(document)]
        require_host_for_routes(row, routes, document, context)
        document = {"action": implied_action(routes)} | document
        raise_if_any(resilience.capability_problems(document))
        existed = bool(row.pk)
        if existed:
            row.routes.all().delete()
        super().save(row, document, context)
        for position, route in enumerate(routes):
            route.capability, route.position = row, position
        Route.objects.bulk_create(routes)
        if existed or document["approvers"]:
            set_approvers(row, document["approvers"], context)

    def after_change(self, row: Capability, context: WriteContext) -> None:
        author = context.author.name
        if proposers := context.proposers.get(row.name):
            author = f"{', '.join(proposers)} (published by {author})"
        new_version(row, self.document(row), author)
        if row.version > 1:
            close_review(row.name, context.author.name)

    def broken_rows(self) -> Iterator[BrokenRow]:
        return resilience.broken_fallbacks()

    def warnings(self) -> Iterator[str]:
        for row in self.rows().filter(requires_approval=False):
            if cause := CapabilityEntry.of(row).held_by_default:
                yield f"capability {row} runs without approval although it {cause}, as requires_approval is false"
        for row in self.rows().filter(quorum__gt=1):
            if (people := len(eligible_approvers(row))) < row.quorum:
                yield f"quorum of {row.quorum} on capability {row} cannot be met: {people} may approve it"


def input_problems(document: Document) -> Iterator[Problem]:
    schema = document["input_schema"]
    yield from (problem.under("input_schema") for problem in schema_problems(schema) or _undeclared(schema))
    if schema.get("type") != "object":
        yield Problem("input_schema.type", "must be 'object', because parameters are named")


def require_free_name(row: Capability, name: str) -> None:
    """Capabilities and workflows are called alike, so they share their names."""
    if not row.pk and Capability.objects.filter(name=name).exists():
        other = "capability" if isinstance(row, Workflow) else "workflow"
        raise InvalidInput(Problem("name", f"is taken by a {other}"))


def new_version(row: Capability, document: Document, author: str) -> None:
    row.version += 1
    row.save(update_fields=["version"])
    row.versions.create(number=row.version, document=document, author=author)


def compiled_entry(document: Document, services: Mapping[str, Service]) -> CapabilityEntry:
    """A checked and complete entry as calls would see it, without storing it."""
    row = Capability(id=0, **{name: document.get(name) for name in CapabilityKind.columns})
    configs = (config for _, config in route_configs(document))
    return CapabilityEntry.of(row, [route_of(services[each["service"]], each, at) for at, each in enumerate(configs)])


def _undeclared(schema: Document) -> Iterator[Problem]:
    """Undeclared parameters are refused, so requiring one would refuse every call."""
    if closed(schema).get("additionalProperties") is False:
        declared = schema.get("properties", {})
        for name in schema.get("required", ()):
            if name not in declared:
                yield Problem("required", f"'{printable(name)}' is not in properties{suggestion(name, declared)}")


def require_host_for_routes(
    row: Capability, routes: Sequence[Route], document: Document, context: WriteContext
) -> None:
    """The input schema counts too, as it limits what an agent can put into the endpoint."""
    if context.author.on_host or not (wanted := _on_host(routes)):
        return
    if not (row.pk and wanted <= _on_host(row.routes.all())):
        raise InvalidInput(Problem("endpoint_config", HOST_ONLY))
    if not exact_json.same(row.input_schema, document["input_schema"]):
        raise InvalidInput(Problem("input_schema", HOST_ONLY))


def _on_host(routes: Iterable[Route]) -> set[bytes]:
    found = set()
    for route in routes:
        service = route.service
        endpoints = [route.endpoint, *([route.options["job"]["poll"]] if "job" in route.options else [])]
        if any(adapter_class(service.adapter).endpoint_touches_host(service.config, each) for each in endpoints):
            found.add(exact_json.canonical([service.name, route.endpoint, route.options.get("job")]))
    return found
