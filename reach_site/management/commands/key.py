"""`reach key`: make a key for an agent or a person."""

import sys
from argparse import ArgumentParser
from getpass import getpass
from typing import Any

from django.core.management import CommandError

from reach_base.pages.display import page_url
from reach_site.management.base import ReachCommand
from registry.access.keys import PERSONAL_DAYS, create_key, create_personal_key, find_key, pasted_key
from registry.manifests.kinds.base import named
from registry.models import Agent, Person
from registry.roles import Author
from routing.calls.recovery.processes import site_url


class Command(ReachCommand):
    help = "Print a new key. Only its hash is kept, so it cannot be shown again."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("agent", nargs="?", metavar="AGENT", help="the agent that will use the key")
        parser.add_argument("--user", metavar="NAME", help="make a person's key; with AGENT, their personal key for it")
        days_help = f"expire after this many days (default: never, or {PERSONAL_DAYS} for a personal key)"
        parser.add_argument("--days", type=int, metavar="N", help=days_help)
        parser.add_argument("--name", default="", metavar="TEXT", help="what the list of keys calls it")
        parser.add_argument("--find", action="store_true", help="make none, but say whose the key on standard input is")

    def handle(self, *, agent: str | None, user: str | None, days: int | None, name: str, find: bool, **_: Any) -> None:
        if not find:
            self._create(agent, user, days, name.strip())
        elif agent or user or name or days is not None:
            raise CommandError("--find takes nothing else. Give the key on standard input, where no log sees it.")
        else:
            self._find(getpass("Key: ") if sys.stdin.isatty() else sys.stdin.buffer.read().decode(errors="replace"))

    def _find(self, text: str) -> None:
        if not (key := find_key(pasted_key(text) or "")):
            raise CommandError("No key here is that one. It may be incomplete, or have gone with its agent.")
        facts = {
            "key": key,
            "name": key.label,
            "agent": key.agent,
            "person": key.person,
            "state": key.state,
            "last used": key.last_used_at.isoformat(timespec="minutes") if key.last_used_at else "never",
            "page": site_url() + page_url(key, "change", key.pk),
        }
        self.say("\n".join(f"{label}: {fact}" for label, fact in facts.items() if fact))

    def _create(self, agent: str | None, user: str | None, days: int | None, name: str) -> None:
        person = None if user is None else Person.objects.filter(username=user).first()
        if user is not None and person is None:
            raise CommandError(f"There is no person named '{user}'. `reach user` creates one.")
        holder = person if agent is None else named(Agent, agent, "")
        if holder is None:
            raise CommandError("Name an AGENT, or a person with --user.")
        if person and agent:
            valid_days = PERSONAL_DAYS if days is None else days
            self.say(create_personal_key(Author.host(), person, agent, label=name, valid_days=valid_days))
        else:
            self.say(create_key(Author.host(), holder, days, name))
