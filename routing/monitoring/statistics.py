"""The part of the statistics that needs the registry: which names are real, and who may see which."""

from datetime import datetime
from functools import lru_cache

from django.db.models import QuerySet

from audit import statistics
from audit.models import Entry, Tally
from registry.access.ownership import owned_services
from registry.models import Person, Route, Service, Workflow
from registry.roles import sees_everything
from registry.snapshot.capabilities import READ_RESOURCE
from registry.snapshot.flows import PLAN, WORKFLOW
from registry.version import current_version
from routing.policy.console_tests import TESTER_PREFIX


def count_entries(entries: list[Entry]) -> None:
    """Add a batch of sealed entries to the statistics, without the console's tests."""
    entries = [entry for entry in entries if not entry.agent.startswith(TESTER_PREFIX)]
    capabilities, services = frozenset(each.capability for each in entries), frozenset(each.service for each in entries)
    statistics.count(entries, *_registered(current_version(), capabilities, services))


@lru_cache(maxsize=1)
def _registered(
    _version: int, capabilities: frozenset[str], services: frozenset[str]
) -> tuple[dict[str, str], dict[str, tuple[int, datetime]]]:
    """Each known capability's first service, and each known service's id and time of creation.

    Cached, as a busy gateway's next batch often names the same few.
    """
    routes = Route.objects.filter(position=0, capability__name__in=capabilities)
    first_services = dict(routes.values_list("capability__name", "service__name"))
    workflows = Workflow.objects.exclude(steps=None).filter(name__in=capabilities)
    first_services |= dict.fromkeys([PLAN, *workflows.values_list("name", flat=True)], WORKFLOW)
    first_services[READ_RESOURCE] = ""
    named = Service.objects.filter(name__in={*first_services.values(), *services})
    return first_services, {name: (pk, since) for name, pk, since in named.values_list("name", "pk", "created_at")}


def visible_service_names(person: Person) -> list[str] | None:
    """The services whose statistics the person may see. None means all, with what belongs to no service."""
    return None if sees_everything(person) else list(owned_services(person).values_list("name", flat=True))


def of_services(rows: QuerySet[Tally], services: list[str] | None) -> QuerySet[Tally]:
    named = Service.objects.filter(name__in=services or ()).values("pk")
    return rows if services is None else rows.filter(service_id__in=named)
