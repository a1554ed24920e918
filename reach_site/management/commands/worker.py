"""`reach worker`: run a cluster's calls."""

from typing import Any

from reach_site import background, tuning
from reach_site.celery import app
from reach_site.management.base import ReachCommand


class Command(ReachCommand):
    def handle(self, **_: Any) -> None:
        self.require_cluster()
        tuning.use_one_heap()
        tuning.allow_many_files()
        tuning.limit_idle_transactions()
        worker = app.Worker(quiet=True, without_heartbeat=True, without_mingle=True, without_gossip=True)
        with background.of_worker():
            self.say(f"The worker runs up to {app.conf.worker_concurrency} calls at once.")
            worker.start()
        raise SystemExit(worker.exitcode)
