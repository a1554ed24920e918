from collections.abc import Iterator, Mapping

from django.db.models import Prefetch, QuerySet

from reach_base.problems import InvalidInput, Problem, printable, raise_if_any, suggestion
from reach_base.schema_check import schema_problems
from reach_base.schemas import closed, object_schema
from registry import ownership
from registry.approvers import approver_prefetches, eligible_approvers, named_approvers
from registry.changed_tools import close_review
from registry.compiled import CapabilityEntry
from registry.kinds import guarding, shaping, triggers
from registry.kinds.adapters import require_host_for_routes
from registry.kinds.approvers import APPROVERS, set_approvers
from registry.kinds.base import DESCRIPTION, NAME, WORDS, Document, Kind, Misfit, Writing
from registry.kinds.routes import (
    checked_route,
    config_of,
    implied_action,
    route_configs,
    route_of,
    routes_kept_without_driver,
)
from registry.models import Action, Capability, Person, Route, Sensitivity, Service, Workflow

MAX_APPROVAL_SECONDS = 30 * 24 * 3600
MAX_EXAMPLE_LENGTH = 500

_ROUTE = {"type": "object", "required": ["service"], "properties": {"service": NAME, **guarding.ROUTE_OPTIONS}}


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
            "triggers": triggers.FIELD,
            "action": {"enum": Action.values},
            "state": {"enum": Capability.State.values, "default": "active"},
            "visibility": {"enum": Capability.Visibility.values, "default": "everyone"},
            "adapter": {"type": "string"},
            "input_schema": {"type": "object", "default": {"type": "object", "properties": {}}},
            "send_defaults": {"type": "boolean", "default": True},
            "endpoint_config": {"anyOf": [_ROUTE, {"type": "array", "items": _ROUTE, "minItems": 1, "maxItems": 10}]},
            "permission_required": {"type": "string", "pattern": r"^[^\s*]{0,100}$", "default": ""},
            "idempotent": {"type": "boolean", "default": False},
            "timeout_ms": {"type": "integer", "minimum": 1, "maximum": guarding.MAX_TIMEOUT_MS, "default": 10_000},
            "retries": {"type": "integer", "minimum": 0, "maximum": 10, "default": 2},
            **shaping.CAPABILITY_FIELDS,
            "sensitivity": {"enum": Sensitivity.values, "default": "internal"},
            "purposes": WORDS,
            "requires_approval": {"type": "boolean"},
            "approvers": APPROVERS,
            "quorum": {"type": "integer", "minimum": 1, "maximum": 20, "default": 1},
            "approval_expires_sec": {"type": "integer", "minimum": 1, "maximum": MAX_APPROVAL_SECONDS},
            **guarding.CAPABILITY_FIELDS,
        },
        *("name", "endpoint_config"),
    )
    columns = (
        *("name", "description", "tags", "action", "state", "input_schema", "send_defaults", "permission_required"),
        *("idempotent", "timeout_ms", "retries", "examples", "triggers", "visibility"),
        *shaping.CAPABILITY_FIELDS,
        *("sensitivity", "purposes", "requires_approval", "quorum", "approval_expires_sec"),
        *guarding.CAPABILITY_FIELDS,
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
        yield from list(input_problems(document)) or triggers.problems(document)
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

    def save(self, row: Capability, document: Document, writing: Writing) -> None:
        require_free_name(row, document["name"])
        if routes := routes_kept_without_driver(row, document):
            document = {"action": row.action} | document
        else:
            routes = [checked_route(field, config, document, writing) for field, config in route_configs(document)]
        require_host_for_routes(row, routes, document, writing)
        document = {"action": implied_action(routes)} | document
        raise_if_any(guarding.capability_problems(document))
        existed = bool(row.pk)
        if existed:
            row.routes.all().delete()
        super().save(row, document, writing)
        for position, route in enumerate(routes):
            route.capability, route.position = row, position
        Route.objects.bulk_create(routes)
        if existed or document["approvers"]:
            set_approvers(row, document["approvers"], writing)

    def after_change(self, row: Capability, writing: Writing) -> None:
        author = writing.author.name
        if proposers := writing.proposers.get(row.name):
            author = f"{', '.join(proposers)} (published by {author})"
        new_version(row, self.document(row), author)
        if row.version > 1:
            close_review(row.name, writing.author.name)

    def misfits(self) -> Iterator[Misfit]:
        return guarding.fallback_misfits()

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
