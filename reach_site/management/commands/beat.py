from typing import Any

from reach_site.celery import run_beat
from reach_site.management.base import ReachCommand


class Command(ReachCommand):
    def handle(self, **_: Any) -> None:
        self.require_cluster()
        self.say("Beat is scheduling periodic work.")
        run_beat()
