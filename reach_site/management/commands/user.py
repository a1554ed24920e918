"""`reach user`: create a person, or add a role."""

from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.db import transaction

from reach_site.management.base import ReachCommand
from registry.access import people
from registry.accounts import totp
from registry.models import Person
from registry.roles import Author, Role
from routing.calls.recovery.processes import site_url


class Command(ReachCommand):
    help = "Create a person or add a role, and print a one-time link to set the password."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")
        action = parser.add_mutually_exclusive_group(required=True)
        action.add_argument("--role", choices=Role.values)
        action.add_argument("--reset-totp", action="store_true", help="turn their two-step login off, and log them out")
        parser.add_argument("--email")

    def handle(self, *, name: str, role: str, email: str | None, reset_totp: bool, **_: Any) -> None:
        if not reset_totp:
            self._invite(name, role, email)
        elif email is not None:
            raise CommandError("--email goes with --role.")
        elif not (person := Person.objects.filter(username=name).first()):
            raise CommandError(f"There is no person '{name}'.")
        elif totp.turn_off(Author.host(), person):
            self.say(f"Two-step login is reset for {person}, and they are logged out.")
        else:
            self.say(f"{person} does not have two-step login on.")

    def _invite(self, name: str, role: str, email: str | None) -> None:
        author = Author.host()
        with transaction.atomic():
            person = people.add_role(author, name, role, email)
            link = people.password_link(author, person)
        self.say(f"{person} has the roles: {', '.join(people.assigned_roles(person))}.")
        if not person.is_active:
            self.say("They are deactivated, and cannot log in until an admin activates them in the console.")
        if not settings.REACH_PASSWORD_LOGIN:
            self.say("REACH_PASSWORD_LOGIN is off. They cannot log in until the server runs with it on.")
        self.say("This link sets the password. It works once, for three days:")
        self.say(site_url() + link)
