"""`reach pause`, and the options that `reach resume` shares with it."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from reach_site.management.base import ReachCommand
from registry.models import Pause
from registry.pauses import pause
from registry.roles import Author


class PausingCommand(ReachCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        what = parser.add_mutually_exclusive_group()
        what.add_argument("--agent", metavar="NAME")
        what.add_argument("--service", metavar="NAME")
        what.add_argument("--writes", action="store_true", help="every call that is not a read")

    def target(self, options: dict[str, Any]) -> Pause:
        """An unsaved row for what the options name. Naming nothing is an error, which lists what is paused."""
        for scope in Pause.Scope:
            if options[scope.value]:
                return Pause(scope=scope.value, name="" if scope == Pause.Scope.WRITES else options[scope.value])
        raise CommandError(f"Give --agent NAME, --service NAME or --writes. {self.describe_pauses()}")

    def describe_pauses(self) -> str:
        """What is paused now, as a sentence."""
        return f"Paused now: {', '.join(map(str, Pause.objects.all())) or 'nothing'}."


class Command(PausingCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--reason", default="", help="for the history and the console")

    def handle(self, *, reason: str, **options: Any) -> None:
        target = self.target(options)
        pause(Author.host(), target.scope, target.name, reason)
        self.say(self.describe_pauses())
