from typing import Any

from django.core.management import CommandError

from reach_site.checkup import Verdict, findings
from reach_site.management.base import ReachCommand


class Command(ReachCommand):
    def handle(self, **_: Any) -> None:
        problems = 0
        for verdict, text in findings():
            self.say(f"{verdict:<8}{text}")
            problems += verdict == Verdict.PROBLEM
        if problems:
            raise CommandError(f"Problems found: {problems}.")
