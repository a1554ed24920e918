"""`reach resume`: lift a pause."""

from typing import Any

from django.core.management import CommandError

from reach_site.management.commands.pause import PausingCommand
from registry.pauses import resume
from registry.roles import Author


class Command(PausingCommand):
    def handle(self, **options: Any) -> None:
        target = self.target(options)
        if not resume(Author.host(), target.scope, target.name):
            raise CommandError(f"There is no pause of {target}. {self.describe_pauses()}")
        self.say(self.describe_pauses())
