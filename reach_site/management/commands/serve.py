"""`reach serve`: run the API and the console, and with `--watch` apply a folder's manifests as they change."""

import logging
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.db import Error as DatabaseError

from reach_base import exact_json
from reach_base.problems import InvalidInput
from reach_base.store import master_keys
from reach_base.store.statements import release_connection
from reach_site import server
from reach_site.management.base import ReachCommand
from reach_site.scheduler import Job, scheduling
from registry.access.people import has_admin
from registry.changes import Item, apply_changes, check_items, describe_outcome
from registry.manifests.files import manifests_in, read_manifests
from registry.models import Grant
from registry.roles import Author

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.5

Entries = dict[tuple[str, bytes], Item]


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


@contextmanager
def applying_changes(folder: Path) -> Iterator[None]:
    """Apply the manifests now, and again at each change until the block ends.

    A bad manifest stops the start. Later it is only logged, and the registry stays as it was.
    It polls, because file events miss network and container mounts, and a link that is switched to a new folder.
    """
    if not folder.is_dir():
        raise CommandError(f"--watch needs a folder, and {folder} is not one.")
    handled = latest = _stamp(folder)
    applied: Entries = {}
    _apply(folder, applied)

    def apply_changed_manifests() -> None:
        nonlocal handled, latest
        previous, latest = latest, _stamp(folder)
        # Files that are still being written are left until they have stayed the same for one look.
        if latest == handled or latest != previous:
            return
        try:
            _apply(folder, applied)
        except InvalidInput as error:
            logger.error("The manifests in %s were not applied:\n%s", folder, error)
        except DatabaseError as error:
            logger.error("The manifests in %s will be applied when the database is back: %s", folder, error)
            return
        handled = latest

    with scheduling([Job(apply_changed_manifests, LOOK_SECONDS)], run_at_start=False):
        yield


def _stamp(folder: Path) -> object:
    """A value that differs whenever a manifest was added, removed or written."""
    try:
        stats = {file: file.stat() for file in manifests_in(folder)}
    except (InvalidInput, OSError) as error:
        return str(error)
    return {file: (stat.st_ino, stat.st_size, stat.st_ctime_ns) for file, stat in stats.items()}


def _apply(folder: Path, applied: Entries) -> None:
    """Write only the edited entries, so that saving one file does not undo what was switched off in the console."""
    items = read_manifests(manifests_in(folder))
    entries = {(item.kind.section, exact_json.digest(item.document)): item for item in items}
    edited = [item for key, item in entries.items() if key not in applied]
    check_items(items)
    withdrawn = _withdrawn(applied, entries)
    outcome = apply_changes(
        Author.host(), edited, delete=withdrawn, from_manifest=True, edits_only=bool(applied), unattended=True
    )
    applied.clear()
    applied.update(entries)
    if outcome.changes or outcome.notes:
        logger.info("Applied %s:\n%s", folder, describe_outcome(outcome))


def _withdrawn(before: Entries, after: Entries) -> Iterator[Grant]:
    """The allowing grants whose lines were deleted. Removing anything else could widen access or lose data."""
    gone = _grant_names(before) - _grant_names(after)
    yield from (grant for grant in Grant.objects.filter(effect=Grant.Effect.ALLOW) if str(grant) in gone)


def _grant_names(entries: Entries) -> set[str]:
    grants = (item for item in entries.values() if item.kind.model is Grant)
    return {item.kind.name_of(item.kind.with_defaults(item.document)) for item in grants}
