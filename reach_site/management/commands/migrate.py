"""`reach migrate`: upgrade the database."""

from typing import Any

from django.db.migrations.autodetector import MigrationAutodetector

from reach_site.management.base import ReachCommand
from reach_site.store import open_store


class Command(ReachCommand):
    opens_store = False
    # Django's checks expect this of any command named `migrate`.
    autodetector = MigrationAutodetector

    def handle(self, **_: Any) -> None:
        open_store(upgrade=True)
        self.say("The database is up to date.")
