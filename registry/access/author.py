"""Who is making a change."""

import getpass
from dataclasses import dataclass

from reach_base.problems import InvalidInput, Problem
from registry.models import Person
from registry.roles import is_admin


class NotPermitted(InvalidInput):
    """It is refused for who asks, whatever it says."""


@dataclass(frozen=True)
class Author:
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
