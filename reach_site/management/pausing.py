"""What `reach pause` and `reach resume` share."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from reach_site.management.base import ReachCommand
from registry.models import Pause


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
        raise CommandError(f"Give --agent NAME, --service NAME or --writes. {self.standing()}")

    def standing(self) -> str:
        return f"Paused now: {', '.join(map(str, Pause.objects.all())) or 'nothing'}."
