"""The four roles, the Django permissions that each carries, and the `Author` of a change."""

import getpass
from dataclasses import dataclass
from typing import Any

from django.contrib.auth.backends import ModelBackend
from django.db import models
from django.utils.translation import gettext_lazy as _

from reach_base.problems import InvalidInput, Problem
from registry.models import Person


class Role(models.TextChoices):
    ADMIN = "admin", _("Admin")
    OWNER = "owner", _("Owner")
    APPROVER = "approver", _("Approver")
    AUDITOR = "auditor", _("Auditor")


# An admin holds every permission. An owner's reach only their teams' rows: see `registry.access.ownership`.
_PERMISSIONS: dict[str, set[str]] = {
    Role.OWNER: {
        *("registry.view_service", "registry.change_service"),
        *("registry.view_capability", "registry.change_capability"),
        "registry.view_credential",
        *("registry.view_proposal", "registry.withdraw_proposal"),
        *("audit.view_alert", "audit.change_alert"),
    },
    Role.APPROVER: {"calls.view_call", "calls.resolve_call", "approvals.decide_request"},
}


def roles_of(person: Any) -> frozenset[str]:
    """Return an active person's roles. They are cached on `person`, so they are read once a request."""
    if not person.is_active:
        return frozenset()
    if not hasattr(person, "_roles"):
        person._roles = frozenset(person.groups.filter(name__in=Role.values).values_list("name", flat=True))
    return person._roles


def is_admin(person: Any) -> bool:
    return Role.ADMIN in roles_of(person)


def sees_everything(person: Any) -> bool:
    return not roles_of(person).isdisjoint((Role.ADMIN, Role.AUDITOR))


class RoleBackend(ModelBackend):
    def has_perm(self, user_obj: Any, perm: str, obj: Any = None) -> bool:
        if is_admin(user_obj) or (sees_everything(user_obj) and ".view_" in perm):
            return True
        return obj is None and any(perm in _PERMISSIONS.get(role, ()) for role in roles_of(user_obj))

    def has_module_perms(self, user_obj: Any, app_label: str) -> bool:
        held = (perm for role in roles_of(user_obj) for perm in _PERMISSIONS.get(role, ()))
        return sees_everything(user_obj) or any(perm.startswith(f"{app_label}.") for perm in held)


class NotPermitted(InvalidInput):
    """The author may not make this change, whatever it holds."""


@dataclass(frozen=True)
class Author:
    """Who is making a change."""

    name: str
    # None for a command on the host, which can do anything the database's owner can.
    person: Person | None

    @classmethod
    def host(cls) -> "Author":
        try:
            return cls(f"host:{getpass.getuser()}", None)
        except (KeyError, OSError):  # A container's user may have no name.
            return cls("host", None)

    @classmethod
    def of(cls, person: Person) -> "Author":
        return cls(person.username, person)

    @property
    def on_host(self) -> bool:
        return self.person is None

    @property
    def is_admin(self) -> bool:
        return self.on_host or is_admin(self.person)

    def require_admin(self) -> None:
        if not self.is_admin:
            raise NotPermitted(Problem("", "only an admin may make this change"))
