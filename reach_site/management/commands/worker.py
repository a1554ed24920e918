from typing import Any

from reach_site import allocator, background
from reach_site.celery import app
from reach_site.management.base import ReachCommand
from reach_site.server import allow_many_files, limit_idle_transactions


class Command(ReachCommand):
    def handle(self, **_: Any) -> None:
        self.require_cluster()
        allocator.use_one_heap()
        allow_many_files()
        limit_idle_transactions()
        worker = app.Worker(quiet=True, without_heartbeat=True, without_mingle=True, without_gossip=True)
        with background.of_worker():
            self.say(f"The worker runs up to {app.conf.worker_concurrency} calls at once.")
            worker.start()
        raise SystemExit(worker.exitcode)
