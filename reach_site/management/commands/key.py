from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from reach_site.management.base import ReachCommand
from registry.author import Author
from registry.keys import create_key
from registry.kinds.base import named
from registry.models import Agent, Person


class Command(ReachCommand):
    help = "Print a new key. Only its hash is kept, so it cannot be shown again."

    def add_arguments(self, parser: ArgumentParser) -> None:
        holder = parser.add_mutually_exclusive_group(required=True)
        holder.add_argument("agent", nargs="?", metavar="AGENT", help="the agent that will use the key")
        holder.add_argument("--user", metavar="NAME", help="make a person's key instead")
        parser.add_argument("--days", type=int, metavar="N", help="expire after this many days (default: never)")

    def handle(self, *, agent: str | None, user: str | None, days: int | None, **_: Any) -> None:
        holder = Person.objects.filter(username=user).first() if agent is None else named(Agent, agent, "")
        if holder is None:
            raise CommandError(f"There is no person named '{user}'. `reach user` creates one.")
        self.say(create_key(Author.host(), holder, days))
