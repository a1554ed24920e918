"""Creates people, and changes their roles and teams."""

from collections.abc import Iterable
from typing import Any

from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.urls import reverse
from django.utils.http import urlsafe_base64_encode

from audit.history.entries import record_change
from reach_base.problems import InvalidInput, Problem, invalid
from registry.access import keys
from registry.accounts.sessions import end_logins, new_link_token
from registry.models import Person, Team
from registry.roles import Author, Role
from registry.version import changing_registry


def save_person(
    author: Author,
    username: str,
    *,
    roles: Iterable[str] | None = None,
    teams: Iterable[str] | None = None,
    email: str | None = None,
    active: bool | None = None,
) -> Person:
    """Create the person if new, and set what is given. Deactivating also ends their logins and keys."""
    author.require_admin()
    with changing_registry():
        person = Person.objects.filter(username=username).first() or Person(username=username, is_staff=True)
        before = _document(person) if person.pk else None
        if before is None:
            person.set_unusable_password()
        person.email = person.email if email is None else email
        person.is_active = person.is_active if active is None else active
        try:
            person.full_clean()
        except ValidationError as error:
            problems = (Problem(field, " ".join(texts)) for field, texts in error.message_dict.items())
            raise InvalidInput(*problems) from None
        if before is None and (twin := name_in_use(person.username)):
            raise InvalidInput(Problem("username", f"{twin} already exists, and names must differ in more than case"))
        person.save()
        if roles is not None:
            person.groups.remove(*Group.objects.filter(name__in=Role.values))
            person.groups.add(*(Group.objects.get_or_create(name=Role(role).value)[0] for role in roles))
        if teams is not None:
            person.groups.remove(*Group.objects.filter(team__isnull=False))
            person.groups.add(*Group.objects.filter(team__name__in=teams))
        after = _document(person)
        if person == author.person and not (person.is_active and Role.ADMIN in after["roles"]):
            raise InvalidInput(Problem("roles", "you cannot end your own admin access; ask another admin"))
        # On reactivating too, for a login that was under way when they were deactivated.
        if before and before["active"] != person.is_active:
            end_logins(person)
        if not person.is_active:
            for key in person.keys.all():
                keys.revoke_key(author, key)
        if after != before:
            record_change(author.name, f"person {person.username}", before, after)
    return person


def add_role(author: Author, username: str, role: str, email: str | None = None) -> Person:
    with changing_registry():
        held = Group.objects.filter(user__username=username, name__in=Role.values).values_list("name", flat=True)
        return save_person(author, username, roles={*held, role}, email=email)


def name_in_use(username: str) -> str | None:
    """Find a username that differs from this one at most in case. SQLite would ignore case only for ASCII."""
    wanted, names = username.casefold(), Person.objects.order_by().values_list("username", flat=True)
    return next((name for name in names if name.casefold() == wanted), None)


def assigned_roles(person: Person) -> list[str]:
    """List the person's stored roles, whether or not they are active."""
    return sorted(group.name for group in person.groups.all() if group.name in Role.values)


def team_names(person: Person) -> list[str]:
    return sorted(Team.objects.filter(group__user=person).values_list("name", flat=True))


def uses_sso(person: Person) -> bool:
    return hasattr(person, "sso")


def password_link(author: Author, person: Person) -> str:
    """Return a path at which the person sets a password. It works once, for three days, or until the next is made."""
    author.require_admin()
    # A password would outlast their removal at the provider.
    if uses_sso(person):
        raise invalid(f"{person} uses single sign-on, so has no password and the provider's roles")
    record_change(author.name, f"password link for {person.username}", None, {"person": person.username})
    uid = urlsafe_base64_encode(str(person.pk).encode())
    return reverse("set-password", args=[uid, new_link_token(person)])


def has_admin() -> bool:
    return Person.objects.filter(is_active=True, groups__name=Role.ADMIN).exists()


def _document(person: Person) -> dict[str, Any]:
    document = {"email": person.email, "active": person.is_active, "roles": assigned_roles(person)}
    return document | ({"teams": teams} if (teams := team_names(person)) else {})
