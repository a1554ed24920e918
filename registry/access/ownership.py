"""Which rows a person may see. Teams own services, and what belongs to a service follows it."""

from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet
from guardian.shortcuts import assign_perm, get_objects_for_user

from audit.history.search.scope import EVERYTHING, Scope
from registry.models import Capability, Credential, Person, Route, Service, Team
from registry.roles import Role, roles_of, sees_everything

_MAY_CHANGE = "registry.change_service"


def hand_to_team(service: Service) -> None:
    """Give the owner's permissions on a service to its present team, and take them from any other."""
    service.group_permissions.filter(permission__codename__in=["view_service", "change_service"]).delete()
    if service.team:
        for permission in ("registry.view_service", _MAY_CHANGE):
            assign_perm(permission, service.team.group, service)


def owned_teams(person: Person) -> QuerySet[Team]:
    return Team.objects.filter(group__user=person) if Role.OWNER in roles_of(person) else Team.objects.none()


def owned_services(person: Person) -> QuerySet[Service]:
    if Role.OWNER not in roles_of(person):
        return Service.objects.none()
    # By default guardian would take the role's model-wide permission to mean every row. Asked for both
    # permissions, which are only given together, it would fetch every id instead of making a subquery.
    return get_objects_for_user(person, _MAY_CHANGE, Service, accept_global_perms=False, with_superuser=False)


def owned_capabilities(person: Person) -> QuerySet[Capability]:
    """Return the capabilities whose routes all lead to the person's services. Workflows have no owner."""
    # A condition on each row, so that one tool is found without reading every route.
    foreign_routes = Route.objects.filter(capability=OuterRef("pk")).exclude(service__in=owned_services(person))
    return Capability.objects.filter(~Exists(foreign_routes), steps__isnull=True)


def visible_services(person: Person) -> QuerySet[Service]:
    return Service.objects.all() if sees_everything(person) else owned_services(person)


def visible_capabilities(person: Person) -> QuerySet[Capability]:
    return Capability.objects.all() if sees_everything(person) else owned_capabilities(person)


def catalogued_capabilities(person: Person) -> QuerySet[Capability]:
    """Return the live tools in the person's catalogue: those open to everyone, and those of their own teams."""
    rows = Capability.objects.filter(state=Capability.State.ACTIVE)
    if sees_everything(person):
        return rows
    of_their_teams = Route.objects.filter(capability=OuterRef("pk"), service__team__group__user=person)
    return rows.filter(Q(visibility=Capability.Visibility.EVERYONE) | Exists(of_their_teams))


def visible_credentials(person: Person) -> QuerySet[Credential]:
    return Credential.objects.filter(service__in=visible_services(person))


def history_scope(person: Any) -> Scope | None:
    """Return the part of the history that the person may read, if any. It is cached on `person` for the request."""
    if sees_everything(person):
        return EVERYTHING
    if Role.OWNER not in roles_of(person):
        return None
    if not hasattr(person, "_history_scope"):
        person._history_scope = Scope(dict(owned_services(person).values_list("name", "created_at")))
    return person._history_scope
