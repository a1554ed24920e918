"""`reach move`: move the embedded store into a cluster's PostgreSQL."""

from typing import Any

from django.conf import settings
from django.core.management import CommandError

from reach_site.backups.operations import checklist, move
from reach_site.management.base import ReachCommand


class Command(ReachCommand):
    opens_store = False

    def handle(self, **_: Any) -> None:
        if not settings.REACH_CLUSTER:
            raise CommandError(
                "Set DATABASE_URL and REDIS_URL to the cluster's, and REACH_MASTER_KEYS to the store's master key."
            )
        rows, restored = move()
        self.say(f"Moved {rows:,} rows to PostgreSQL. The store in {settings.REACH_HOME} now refuses to start.")
        if restored:
            self.say("It had been moved before, and its calls may have run there, so this counts as a restore.")
            self.say(checklist(restored))
        else:
            self.say("Start `reach serve`, `reach worker` and `reach beat`. Waiting calls go on from where they were.")
