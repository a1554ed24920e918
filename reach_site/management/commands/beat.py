"""`reach beat`: schedule a cluster's periodic work."""

import threading
from typing import Any

from reach_site import background
from reach_site.management.base import ReachCommand


class Command(ReachCommand):
    def handle(self, **_: Any) -> None:
        self.require_cluster()
        with background.of_beat():
            self.say("Beat is scheduling periodic work.")
            threading.Event().wait()
