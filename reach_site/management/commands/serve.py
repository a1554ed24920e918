"""`reach serve`: run the API and the console."""

from argparse import ArgumentParser
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError

from reach_base.store import master_keys
from reach_base.store.statements import release_connection
from reach_site import server
from reach_site.management.base import ReachCommand
from reach_site.watch import applying_changes
from registry.access.people import has_admin


class Command(ReachCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
        parser.add_argument("--port", type=int, default=settings.REACH_DEFAULT_PORT, help="default: %(default)s")
        parser.add_argument("--workers", type=int, default=1, metavar="N", help="web processes, in a cluster")
        parser.add_argument("--watch", type=Path, metavar="DIR", help="apply its manifests whenever they change")

    def handle(self, *, host: str, port: int, workers: int, watch: Path | None, **_: Any) -> None:
        if workers < 1:
            raise CommandError("--workers must be at least 1.")
        if workers > 1 and not settings.REACH_CLUSTER:
            raise CommandError("The embedded store takes one process. Several need a cluster: see docs/operations.md.")
        with server.listening(host, port) as listener, applying_changes(watch) if watch else nullcontext():
            self._greet(settings.REACH_PUBLIC_URL or server.local_url(listener), host)
            release_connection()
            server.serve(listener, workers)

    def _greet(self, url: str, host: str) -> None:
        self.say(f"Agent-Reach is at {url}  (console: /admin/, API: /v1/docs)")
        self.say("Store: PostgreSQL and Redis" if settings.REACH_CLUSTER else f"Store: {settings.REACH_HOME}")
        if host not in ("127.0.0.1", "localhost", "::1") and not settings.REACH_PUBLIC_URL:
            self.say("The console answers only to localhost until you set REACH_PUBLIC_URL.")
        if not has_admin():
            self.say(f"Back up {master_keys.source()}: the data cannot be read without it.")
            self.say("There is no admin yet. Create the first with:\n\n    reach user NAME --role admin\n")
