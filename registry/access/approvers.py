"""Who may approve a capability's calls, who may publish a service's capabilities, and which end users a person is."""

from collections.abc import Sequence
from typing import Any

from django.contrib.auth.models import Group
from django.db.models import Prefetch, Q
from guardian.shortcuts import get_objects_for_user, get_users_with_perms

from registry.models import Capability, CapabilityGroupPermission, EndUser, Person, Service, ServiceGroupPermission
from registry.roles import Role

Approvable = Capability | Service

PUBLISH = "publish_service"


def permission_name(model: type[Approvable] | Approvable) -> str:
    return f"approve_{model._meta.concrete_model._meta.model_name}"  # type: ignore[union-attr]


def approver_prefetches(model: type[Approvable]) -> list[Any]:
    """Return the prefetches that let `named_approvers` read many rows without a query for each."""
    return [
        Prefetch(name, getattr(model, name).rel.related_model.objects.select_related("permission", holder))
        for name, holder in (("user_permissions", "user"), ("group_permissions", "group"))
    ]


def named_approvers(row: Approvable) -> list[str]:
    return holders(row, permission_name(row))


def holders(row: Approvable, wanted: str) -> list[str]:
    """List who has this permission on the row: people by name, and teams as `team:NAME`."""
    people: Any = row.user_permissions.all()
    groups: Any = row.group_permissions.all()
    return sorted(
        [held.user.username for held in people if held.permission.codename == wanted]
        + [held.group.name for held in groups if held.permission.codename == wanted]
    )


def eligible_approvers(capability: Capability) -> list[Person]:
    """List the admins, and the approvers whom the capability names or, if it names none, each of its services."""
    rows: list[Approvable] = [capability]
    if not named_approvers(capability):
        rows = [route.service for route in capability.routes.all() if named_approvers(route.service)]
    approvers = Person.objects.filter(groups__name=Role.APPROVER)
    for row in rows:
        named: Any = get_users_with_perms(row, only_with_perms_in=[permission_name(row)])
        approvers = approvers.filter(pk__in=named.values("pk"))
    return list(Person.objects.filter(Q(groups__name=Role.ADMIN) | Q(pk__in=approvers), is_active=True).distinct())


def approved_by(group: Group) -> list[str]:
    """List the names of the services and capabilities that have this group as an approver."""
    tables: Any = (ServiceGroupPermission, CapabilityGroupPermission)
    held = (table.objects.filter(group=group, permission__codename__startswith="approve_") for table in tables)
    return sorted(name for rows in held for name in rows.values_list("content_object__name", flat=True))


def published_by(person: Person) -> set[str]:
    """Return the names of the services that have this person, or one of their teams, as a publisher."""
    if not person.is_active:
        return set()
    services = get_objects_for_user(person, PUBLISH, Service, accept_global_perms=False, with_superuser=False)
    return set(services.values_list("name", flat=True))


def folded(user_id: str) -> str:
    """Normalise a user id for comparing. This is done in Python because SQLite ignores case only for ASCII."""
    return user_id.strip().casefold()


def user_ids_of(people: Sequence[Person]) -> dict[Person, set[str]]:
    """Return the end-user ids that count as each person's own.

    A matching name or address counts as well as a link, so that forgetting to link someone is not a loophole.
    """
    names = {person.pk: [person.username, person.email] for person in people}
    for person_id, user_id in EndUser.objects.filter(person__in=people).values_list("person_id", "user_id"):
        names[person_id].append(user_id)
    return {person: set(map(folded, names[person.pk])) - {""} for person in people}
