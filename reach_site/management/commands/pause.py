from argparse import ArgumentParser
from typing import Any

from reach_site.management.pausing import PausingCommand
from registry.pauses import pause
from registry.roles import Author


class Command(PausingCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--reason", default="", help="for the history and the console")

    def handle(self, *, reason: str, **options: Any) -> None:
        target = self.target(options)
        pause(Author.host(), target.scope, target.name, reason)
        self.say(self.standing())
