"""The `capabilities` section of a manifest, with each one's routes and triggers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

import regex
from django.db.models import Prefetch, QuerySet

from reach_base import exact_json
from reach_base.problems import InvalidInput, Problem, printable, raise_if_any, suggestion
from reach_base.schemas import Schema, closed, declared_names, object_schema
from reach_base.schemas.check import schema_problems
from reach_base.store import statements
from reach_base.text.triggers import compile_trigger
from registry.access import ownership
from registry.access.approvers import approver_prefetches, eligible_approvers, named_approvers
from registry.adapters import adapter_class
from registry.alerts import close_reviews
from registry.manifests.kinds import base, resilience, shaping
from registry.manifests.kinds.base import NAME, BrokenRow, BulkKind, Document, Write, WriteContext
from registry.manifests.kinds.people import PEOPLE, set_approvers
from registry.models import Action, Capability, CapabilityVersion, Person, Route, Sensitivity, Service
from registry.snapshot import CapabilityEntry
from registry.snapshot.capabilities import READ_RESOURCE, polls_of

_WORD = {"type": "string", "pattern": r"\S", "maxLength": 64}
_KEYWORDS = {"type": "array", "items": _WORD, "minItems": 1, "maxItems": 10}
_TRIGGER = object_schema({"keywords": _KEYWORDS, "pattern": {"type": "string", "minLength": 1, "maxLength": 500}})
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
    """Return the default action, which is `read` only if every route is a read."""
    actions = {adapter_class(route.service.adapter).default_action(route.endpoint) for route in routes}
    return "read" if actions == {"read"} else "write"


def config_of(route: Route) -> Document:
    return {"service": route.service.name, **route.endpoint, **route.options}


def routes_kept_without_driver(row: Capability, document: Document) -> list[Route]:
    """Return the stored routes if their driver is missing and the entry changes nothing that it would have checked."""
    stored = list(row.routes.all()) if row.pk else []
    if not any(adapter_class(route.service.adapter).unavailable for route in stored):
        return []
    configs = [config for _, config in route_configs(document)]
    before = [list(map(config_of, stored)), row.input_schema, row.action]
    if not exact_json.same(before, [configs, document["input_schema"], document.get("action", row.action)]):
        return []
    return [route_of(route.service, config) for route, config in zip(stored, configs, strict=True)]


def checked_route(field: str, config: Document, document: Document, context: WriteContext) -> Route:
    """Build an unsaved route from one `endpoint_config`, after its adapter has checked it."""
    service = context.service(config["service"], f"{field}.service")
    if document.get("adapter", service.adapter) != service.adapter:
        raise InvalidInput(Problem("adapter", f"must be '{service.adapter}', the adapter of {service}"))
    adapter, route = base.installed_adapter(service, f"{field}.service"), route_of(service, config)
    problems = endpoint_problems(service.adapter, route.endpoint, document["input_schema"])
    problems = problems or list(adapter.check_endpoint_at(service.config, route.endpoint))
    problems += resilience.option_problems(route.options)
    if not problems:
        action = document.get("action") or adapter.default_action(route.endpoint)
        raise_if_any(Problem("action", text) for text in adapter.check_action(route.endpoint, action))
    job = route.options.get("job", {})
    if job and (missing := [name for name in ("poll", "params") if name not in job]):
        if len(missing) == 1 or not adapter.locates_jobs:
            problems += [Problem(f"job.{name}", "is required") for name in missing]
    elif job:
        polling = endpoint_problems(service.adapter, job["poll"], resilience.poll_schema(job))
        problems += [each.under("job.poll") for each in polling]
        if adapter.deletes(job["poll"]):
            problems.append(Problem("job.poll", "is repeated freely, so it must not delete"))
    raise_if_any(problem.under(field) for problem in problems)
    if any(map(adapter.open_to_queries, [route.endpoint, *([job["poll"]] if "poll" in job else [])])):
        cause = "cannot hide anything from a query, which can rename, respell or filter on it; close the column instead"
        raise_if_any(Problem(name, cause) for name in ("mask", "summary_fields") if document.get(name))
    return route


def with_input_schema(document: Document, adapter: str) -> Document:
    """Fill in the input schema, if the entry's first endpoint supplies one."""
    config = route_configs(document)[0][1]
    return document | {"input_schema": adapter_class(adapter).input_schema(config, document["input_schema"])}


def route_of(service: Service, config: Document, position: int = 0) -> Route:
    options = {name: value for name, value in config.items() if name in resilience.ROUTE_OPTIONS}
    endpoint = {name: value for name, value in config.items() if name != "service" and name not in options}
    return Route(service=service, endpoint=endpoint, options=options, position=position)


def endpoint_problems(adapter: str, endpoint: Document, input_schema: Document) -> list[Problem]:
    problems = _endpoint_schema(adapter).problems(endpoint)
    return problems or list(adapter_class(adapter).check_endpoint(endpoint, input_schema))


@cache
def _endpoint_schema(adapter: str) -> Schema:
    return Schema(adapter_class(adapter).endpoint_schema)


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


class CapabilityKind(BulkKind[Capability]):
    section = "capabilities"
    label = "capability"
    model = Capability
    schema = object_schema(
        {
            "name": NAME,
            "description": base.DESCRIPTION,
            "tags": base.WORDS,
            "examples": base.WORDS | {"items": {"type": "string", "minLength": 1, "maxLength": MAX_EXAMPLE_LENGTH}},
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
            "purposes": base.WORDS,
            "requires_approval": {"type": "boolean"},
            "approvers": PEOPLE,
            "quorum": {"type": "integer", "minimum": 1, "maximum": 20, "default": 1},
            "approval_expires_sec": {"type": "integer", "minimum": 1, "maximum": MAX_APPROVAL_SECONDS},
            **resilience.CAPABILITY_FIELDS,
        },
        *("name", "endpoint_config"),
    )
    columns = tuple(name for name in schema["properties"] if name not in ("adapter", "endpoint_config", "approvers"))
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
        if document["name"] == READ_RESOURCE:
            yield Problem("name", "is that of one of the gateway's own tools")
        yield from (problems := list(input_problems(document)))
        for index, trigger in enumerate(() if problems else document["triggers"]):
            for text in _pattern_problems(trigger, document["input_schema"]) if "pattern" in trigger else ():
                yield Problem(f"triggers[{index}].pattern", text)
        yield from shaping.capability_problems(document)

    def related_values(self, row: Capability) -> Document:
        return {"endpoint_config": _endpoint_config(row.routes.all()), "approvers": named_approvers(row)}

    def matches(self, row: Capability, document: Document) -> bool:
        routes = row.routes.all()
        completed = {"action": implied_action(routes)} | with_input_schema(document, routes[0].service.adapter)
        if {route.service.adapter for route in routes} == {document.get("adapter")}:
            del completed["adapter"]
        return super().matches(row, completed)

    def prepare(self, write: Write[Capability], context: WriteContext) -> None:
        row, document = write.row, write.document
        if not row.pk and document["name"] in context.workflow_names:
            raise InvalidInput(Problem("name", "is taken by a workflow"))
        if routes := routes_kept_without_driver(row, document):
            document = {"action": row.action} | document
        else:
            field, first = route_configs(document)[0]
            document = with_input_schema(document, context.service(first["service"], f"{field}.service").adapter)
            routes = [checked_route(field, config, document, context) for field, config in route_configs(document)]
        _require_host(row, routes, document, context)
        document = {"action": implied_action(routes)} | document
        raise_if_any(resilience.capability_problems(document))
        # `adapter` is only checked, and never stored.
        document |= {"adapter": None, "endpoint_config": _endpoint_config(routes)}
        self.prepare_row(write, document | {"approvers": sorted(document["approvers"])}, version=row.version + 1)
        if _differs(write, "endpoint_config"):
            write.routes = routes

    def save_all(self, writes: Sequence[Write[Capability]], context: WriteContext) -> None:
        changed = [write for write in writes if write.is_change]
        super().save_all(changed, context)
        _replace_routes([write for write in changed if write.routes])
        for write in changed:
            if write.document["approvers"] or _differs(write, "approvers"):
                with write.collecting_problems():
                    set_approvers(Capability.objects.get(pk=write.row.pk), write.document["approvers"], context)
        statements.execute_all(new_version(write.row, write.after, context) for write in changed if write.after)
        close_reviews({write.row.name for write in changed if write.before}, context.author.name)

    def broken_rows(self) -> Iterator[BrokenRow]:
        for row in Capability.objects.filter(fallback__isnull=False):
            if name := (row.fallback or {}).get("capability"):
                other = Capability.objects.filter(name=name).first()
                if other is None:
                    yield BrokenRow(
                        row, base.no_such("capability", name, "fallback.capability", base.all_names(Capability))
                    )
                elif other == row or other.action != Action.READ:
                    yield BrokenRow(row, Problem("fallback.capability", f"{name} must be another read"))

    def warnings(self) -> Iterator[str]:
        for row in self.rows().filter(requires_approval=False):
            if cause := CapabilityEntry.of(row).held_by_default:
                yield f"capability {row} runs without approval although it {cause}, as requires_approval is false"
        for row in self.rows().filter(quorum__gt=1):
            if (people := len(eligible_approvers(row))) < row.quorum:
                yield f"quorum of {row.quorum} on capability {row} cannot be met: {people} may approve it"


def input_problems(document: Document) -> Iterator[Problem]:
    schema = document["input_schema"]
    problems = list(schema_problems(schema))
    # A required parameter that is not declared would get every call refused.
    if not problems and closed(schema).get("additionalProperties") is False:
        declared = schema.get("properties", {})
        problems = [
            Problem("required", f"'{printable(name)}' is not in properties{suggestion(name, declared)}")
            for name in schema.get("required", ())
            if name not in declared
        ]
    yield from (problem.under("input_schema") for problem in problems)
    if schema.get("type") != "object":
        yield Problem("input_schema.type", "must be 'object', because parameters are named")


def _endpoint_config(routes: Iterable[Route]) -> Document | list[Document]:
    configs = [config_of(route) for route in routes]
    return configs[0] if len(configs) == 1 else configs


def _differs(write: Write[Capability], field: str) -> bool:
    """Compare one field as text, since the order of a route's keys is that of its query and headers."""
    return exact_json.dumps((write.before or {}).get(field)) != exact_json.dumps((write.after or {}).get(field))


def _replace_routes(writes: Sequence[Write[Capability]]) -> None:
    edited = [write.row.pk for write in writes if write.before]
    for start in range(0, len(edited), base.MAX_IN_VALUES):
        Route.objects.filter(capability__in=edited[start : start + base.MAX_IN_VALUES]).delete()
    services = dict(Service.objects.values_list("name", "pk")) if writes else {}
    for write in writes:
        for position, route in enumerate(write.routes):
            vars(route).update(capability_id=write.row.pk, service_id=services[route.service.name], position=position)
    statements.execute_all(statements.inserting(route) for write in writes for route in write.routes)


def new_version(row: Capability, document: Document, context: WriteContext) -> statements.Statement:
    """Return the insert that keeps the entry under the row's present version number, to roll back to."""
    author = context.author.name
    if proposers := context.proposers.get(row.name):
        author = f"{', '.join(proposers)} (published by {author})"
    values = {"capability_id": row.pk, "number": row.version, "document": document, "author": author}
    return statements.inserting(statements.new(CapabilityVersion, **values))


def compiled_entry(document: Document, services: Mapping[str, Service]) -> CapabilityEntry:
    """Compile a checked and complete entry as calls would see it, without storing it."""
    if configs := [config for _, config in route_configs(document)]:
        document = with_input_schema(document, services[configs[0]["service"]].adapter)
    row = Capability(id=0, **{name: document.get(name) for name in CapabilityKind.columns})
    return CapabilityEntry.of(row, [route_of(services[each["service"]], each, at) for at, each in enumerate(configs)])


def _require_host(row: Capability, routes: Sequence[Route], document: Document, context: WriteContext) -> None:
    """Let only `reach apply` change a route that runs on the host, or the input schema that limits its arguments."""
    if context.author.on_host or not (wanted := _on_host(routes, context)):
        return
    if not (row.pk and wanted <= _on_host(row.routes.all(), context)):
        raise InvalidInput(Problem("endpoint_config", base.HOST_ONLY))
    if not exact_json.same(row.input_schema, document["input_schema"]):
        raise InvalidInput(Problem("input_schema", base.HOST_ONLY))


def _on_host(routes: Iterable[Route], context: WriteContext) -> set[bytes]:
    found = set()
    for route in routes:
        service = context.service(route.service.name, "endpoint_config")
        endpoints = [route.endpoint, *polls_of(route.options)]
        if any(adapter_class(service.adapter).endpoint_touches_host(service.config, each) for each in endpoints):
            found.add(exact_json.canonical([service.name, route.endpoint, route.options.get("job")]))
    return found
