"""Who, besides admins, may publish a service's capabilities. It is a guardian permission on the service."""

from guardian.shortcuts import get_objects_for_user

from registry.models import Person, Service

PUBLISH = "publish_service"


def published_by(person: Person) -> set[str]:
    """The names of the services that name this person, or one of their teams, as a publisher."""
    if not person.is_active:
        return set()
    services = get_objects_for_user(person, PUBLISH, Service, accept_global_perms=False, with_superuser=False)
    return set(services.values_list("name", flat=True))
