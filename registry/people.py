"""Creating people, and changing their roles."""

from collections.abc import Iterable
from typing import Any

from django.contrib.auth.models import Group
from django.contrib.auth.tokens import default_token_generator
from django.core.exceptions import ValidationError
from django.urls import reverse
from django.utils.http import urlsafe_base64_encode

from audit.entries import record_change
from reach_base.problems import InvalidInput, Problem
from registry import keys
from registry.author import Author
from registry.models import Person
from registry.roles import Role
from registry.version import changing_registry


def save_person(
    author: Author,
    username: str,
    *,
    roles: Iterable[str] | None = None,
    email: str | None = None,
    active: bool | None = None,
) -> Person:
    """Create the person if new, and set what is given. Deactivating also revokes their keys."""
    author.require_admin()
    with changing_registry():
        person = Person.objects.filter(username=username).first() or Person(username=username, is_staff=True)
        before = _document(person) if person.pk else None
        if before is None:
            person.set_unusable_password()
        person.email = person.email if email is None else email
        person.is_active = person.is_active if active is None else active
        _validate(person)
        person.save()
        if roles is not None:
            person.groups.remove(*Group.objects.filter(name__in=Role.values))
            person.groups.add(*(Group.objects.get_or_create(name=Role(role).value)[0] for role in roles))
        after = _document(person)
        if person == author.person and not (person.is_active and Role.ADMIN in after["roles"]):
            raise InvalidInput(Problem("roles", "you cannot end your own admin access; ask another admin"))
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


def assigned_roles(person: Person) -> list[str]:
    """The roles on record, whether or not the person is active."""
    return sorted(group.name for group in person.groups.all() if group.name in Role.values)


def password_link(author: Author, person: Person) -> str:
    """A path at which the person sets a password. It stops working once they have, or after three days."""
    author.require_admin()
    record_change(author.name, f"password link for {person.username}", None, {"person": person.username})
    uid = urlsafe_base64_encode(str(person.pk).encode())
    return reverse("set-password", args=[uid, default_token_generator.make_token(person)])


def has_admin() -> bool:
    return Person.objects.filter(is_active=True, groups__name=Role.ADMIN).exists()


def _validate(person: Person) -> None:
    try:
        person.full_clean()
    except ValidationError as error:
        problems = (Problem(field, " ".join(texts)) for field, texts in error.message_dict.items())
        raise InvalidInput(*problems) from None


def _document(person: Person) -> dict[str, Any]:
    return {"email": person.email, "active": person.is_active, "roles": assigned_roles(person)}
