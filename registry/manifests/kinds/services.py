"""The `services` section of a manifest."""

from collections.abc import Iterator

from django.db.models import QuerySet

from reach_base import exact_json
from reach_base.problems import InvalidInput, Problem
from reach_base.schemas import Schema, object_schema
from registry.access import ownership
from registry.access.approvers import PUBLISH, approver_prefetches, holders, named_approvers
from registry.adapters import adapter_class, adapter_names
from registry.manifests.kinds import base
from registry.manifests.kinds.base import NAME, Document, Kind, Write, WriteContext
from registry.manifests.kinds.people import PEOPLE, set_approvers, set_holders
from registry.manifests.kinds.resilience import SERVICE_FIELDS
from registry.models import Person, Service, Team


class ServiceKind(Kind[Service]):
    section = "services"
    label = "service"
    model = Service
    schema = object_schema(
        {
            "name": NAME,
            "description": base.DESCRIPTION,
            "adapter": {"type": "string"},
            "config": {"type": "object"},
            "team": base.OPTIONAL_NAME,
            "enabled": {"type": "boolean", "default": True},
            "credentials_by": {"enum": Service.CredentialsBy.values, "default": "shared"},
            "approvers": PEOPLE,
            "publishers": PEOPLE,
            **SERVICE_FIELDS,
        },
        *("name", "adapter", "config"),
    )
    columns = ("name", "description", "adapter", "config", "enabled", "credentials_by", *SERVICE_FIELDS)
    open_to_owners = True
    owner_fields = frozenset({"description"})
    admin_fields = frozenset({"approvers", "publishers", "credentials_by"})

    def rows(self) -> QuerySet[Service]:
        return Service.objects.select_related("team").prefetch_related(*approver_prefetches(Service))

    def owned_by(self, person: Person) -> QuerySet[Service]:
        return ownership.owned_services(person)

    def services_in(self, document: Document) -> list[str]:
        return [document["name"]]

    def check(self, document: Document) -> Iterator[Problem]:
        if document["name"] == "workflow":
            yield Problem("name", "'workflow' is reserved")
        # Or a service whose driver has gone could not even be switched off.
        if (problems := list(_connection_problems(document))) and not _keeps_its_connection(document):
            yield from problems

    def related_values(self, row: Service) -> Document:
        team = row.team.name if row.team else ""
        return {"team": team, "approvers": named_approvers(row), "publishers": holders(row, PUBLISH)}

    def prepare(self, write: Write[Service], context: WriteContext) -> None:
        name, adapter, config = (write.document[field] for field in ("name", "adapter", "config"))
        context.changed_services[name] = Service(name=name, adapter=adapter, config=config)

    def save(self, row: Service, document: Document, context: WriteContext) -> None:
        if row.pk and row.adapter != document["adapter"]:
            raise InvalidInput(Problem("adapter", "cannot be changed; register a new service instead"))
        reconfigured = row.config != document["config"]
        touches_host = adapter_class(document["adapter"]).touches_host(document["config"])
        if reconfigured and touches_host and not context.author.on_host:
            raise InvalidInput(Problem("config", f"names files or programs {base.APPLY_ONLY}"))
        row.team = base.named(Team, document["team"], "team") if document["team"] else None
        super().save(row, document, context)
        set_approvers(row, document["approvers"], context)
        set_holders(row, PUBLISH, "publishers", document["publishers"], context)

    def after_change(self, row: Service, context: WriteContext) -> None:
        ownership.hand_to_team(row)


def _connection_problems(document: Document) -> Iterator[Problem]:
    if document["adapter"] not in adapter_names():
        yield base.no_such("adapter", document["adapter"], "adapter", adapter_names())
        return
    adapter, config = adapter_class(document["adapter"]), document["config"]
    if adapter.unavailable:
        yield Problem("adapter", adapter.unavailable)
        return
    for problem in Schema(adapter.service_schema).problems(config) or adapter.check_service(config):
        yield problem.under("config")
    if (path := document.get("health_check", {}).get("path")) is not None:
        yield from (Problem("health_check.path", text) for text in adapter.check_probe_path(path))


def _keeps_its_connection(document: Document) -> bool:
    row = Service.objects.filter(name=document["name"], adapter=document["adapter"]).first()
    if row is None or (row.health_check or {}).get("path") != document.get("health_check", {}).get("path"):
        return False
    return exact_json.same(row.config, document["config"])
