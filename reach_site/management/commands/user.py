from argparse import ArgumentParser
from typing import Any

from reach_site.management.base import ReachCommand
from registry import people
from registry.author import Author
from registry.roles import Role
from routing.calls.processes import site_url


class Command(ReachCommand):
    help = "Create a person or add a role, and print a one-time link to set the password."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")
        parser.add_argument("--role", required=True, choices=Role.values)
        parser.add_argument("--email")

    def handle(self, *, name: str, role: str, email: str | None, **_: Any) -> None:
        author = Author.host()
        person = people.add_role(author, name, role, email)
        self.say(f"{person} has the roles: {', '.join(people.assigned_roles(person))}.")
        if not person.is_active:
            self.say("They are deactivated, and cannot log in until an admin activates them in the console.")
        self.say("This link sets the password. It works once, for three days:")
        self.say(site_url() + people.password_link(author, person))
