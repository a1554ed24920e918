from typing import Any

from celery.beat import Service

from reach_site.celery import app
from reach_site.management.base import ReachCommand


class Command(ReachCommand):
    def handle(self, **_: Any) -> None:
        self.require_cluster()
        self.say("Beat is scheduling periodic work.")
        Service(app).start()
