"""Applies a folder's manifests whenever they change.

It polls, because file events miss network and container mounts, and a link that is switched to a new folder.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.core.management import CommandError
from django.db import Error as DatabaseError

from reach_base import exact_json
from reach_base.problems import InvalidInput
from reach_base.store.statements import release_connection
from registry.changes import Item, apply_changes, check_items, describe_outcome
from registry.manifests.files import manifests_in, read_manifests
from registry.models import Grant
from registry.roles import Author

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.5

Entries = dict[tuple[str, bytes], Item]


@contextmanager
def applying_changes(folder: Path) -> Iterator[None]:
    """A bad manifest stops the start. Later it is only logged, and the registry stays as it was."""
    if not folder.is_dir():
        raise CommandError(f"--watch needs a folder, and {folder} is not one.")
    stamp = _stamp(folder)
    applied: Entries = {}
    _apply(folder, applied)
    stopping = threading.Event()
    thread = threading.Thread(target=_watch, args=(folder, applied, stamp, stopping), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def _watch(folder: Path, applied: Entries, handled: object, stopping: threading.Event) -> None:
    latest = handled
    while not stopping.wait(LOOK_SECONDS):
        previous, latest = latest, _stamp(folder)
        # Files that are still being written are left until they have stayed the same for one look.
        if latest == handled or latest != previous:
            continue
        try:
            _apply(folder, applied)
        except InvalidInput as error:
            logger.error("The manifests in %s were not applied:\n%s", folder, error)
        except DatabaseError as error:
            logger.error("The manifests in %s will be applied when the database is back: %s", folder, error)
            continue
        finally:
            release_connection()
        handled = latest


def _stamp(folder: Path) -> object:
    """Differs whenever a manifest was added, removed or written."""
    try:
        stats = {file: file.stat() for file in manifests_in(folder)}
    except (InvalidInput, OSError) as error:
        return str(error)
    return {file: (stat.st_ino, stat.st_size, stat.st_ctime_ns) for file, stat in stats.items()}


def _apply(folder: Path, applied: Entries) -> None:
    """Only edited entries are written, so that saving one file does not undo what was switched off in the console."""
    items = read_manifests(manifests_in(folder))
    entries = {(item.kind.section, exact_json.digest(item.document)): item for item in items}
    edited = [item for key, item in entries.items() if key not in applied]
    check_items(items)
    outcome = apply_changes(
        Author.host(),
        edited,
        delete=_withdrawn(applied, entries),
        from_manifest=True,
        edits_only=bool(applied),
        unattended=True,
    )
    applied.clear()
    applied.update(entries)
    if outcome.changes or outcome.notes:
        logger.info("Applied %s:\n%s", folder, describe_outcome(outcome))


def _withdrawn(before: Entries, after: Entries) -> Iterator[Grant]:
    """Deleting a line that allows something revokes it. Removing anything else could widen access or lose data."""
    was, now = (
        {
            item.kind.name_of(item.kind.with_defaults(item.document))
            for item in entries.values()
            if item.kind.model is Grant
        }
        for entries in (before, after)
    )
    yield from (grant for grant in Grant.objects.filter(effect=Grant.Effect.ALLOW) if str(grant) in was - now)
