"""The names that the history's filters offer to one person."""

from typing import Any

from django.db.models import QuerySet
from django.db.models.functions import Length

from audit.history.search.scope import MAX_OFFERED
from audit.models import Tally
from registry.access.ownership import visible_capabilities, visible_services
from registry.models import Agent, EndUser, Person
from registry.roles import sees_everything
from routing.calls.states import Status
from routing.monitoring.statistics import of_services, visible_service_names


def known_values(person: Person, name: str, text: str) -> list[str]:
    if name == "status":
        return [status for status in Status.values if text.casefold() in status]
    rows, column = _source(person, name)
    names = rows.values_list(column, flat=True).distinct()
    if not text:
        return list(names.order_by(column)[:MAX_OFFERED])
    # The shortest first, so that a name that was typed in full is always among them.
    return list(names.filter(**{f"{column}__icontains": text}).order_by(Length(column), column)[:MAX_OFFERED])


def _source(person: Person, name: str) -> tuple[QuerySet[Any], str]:
    """An owner is offered no end users or people, and only the agents that have called their services."""
    if name in ("capability", "service"):
        return (visible_capabilities if name == "capability" else visible_services)(person), "name"
    if not sees_everything(person):
        callers = of_services(Tally.objects.filter(span=Tally.Span.ALL_TIME), visible_service_names(person))
        return callers.exclude(agent="") if name == "agent" else callers.none(), "agent"
    if name == "agent":
        return Agent.objects.all(), "name"
    return (EndUser.objects.all(), "user_id") if name == "user" else (Person.objects.all(), "username")
