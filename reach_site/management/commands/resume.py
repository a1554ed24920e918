from typing import Any

from django.core.management import CommandError

from reach_site.management.pausing import PausingCommand
from registry.access.author import Author
from registry.pauses import resume


class Command(PausingCommand):
    def handle(self, **options: Any) -> None:
        target = self.target(options)
        if not resume(Author.host(), target.scope, target.name):
            raise CommandError(f"There is no pause of {target}. {self.standing()}")
        self.say(self.standing())
