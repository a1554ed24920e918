from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from reach_site.management.base import ReachCommand
from registry.author import Author
from registry.keys import PERSONAL_DAYS, create_key, create_personal_key
from registry.kinds.base import named
from registry.models import Agent, Person


class Command(ReachCommand):
    help = "Print a new key. Only its hash is kept, so it cannot be shown again."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("agent", nargs="?", metavar="AGENT", help="the agent that will use the key")
        parser.add_argument("--user", metavar="NAME", help="make a person's key; with AGENT, their personal key for it")
        days_help = f"expire after this many days (default: never, or {PERSONAL_DAYS} for a personal key)"
        parser.add_argument("--days", type=int, metavar="N", help=days_help)

    def handle(self, *, agent: str | None, user: str | None, days: int | None, **_: Any) -> None:
        person = None if user is None else Person.objects.filter(username=user).first()
        if user is not None and person is None:
            raise CommandError(f"There is no person named '{user}'. `reach user` creates one.")
        holder = person if agent is None else named(Agent, agent, "")
        if holder is None:
            raise CommandError("Name an AGENT, or a person with --user.")
        if person and agent:
            valid_days = PERSONAL_DAYS if days is None else days
            self.say(create_personal_key(Author.host(), person, agent, valid_days=valid_days))
        else:
            self.say(create_key(Author.host(), holder, days))
