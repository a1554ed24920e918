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

from audit.rows import release_connection
from reach_base.problems import InvalidInput
from registry.author import Author
from registry.changes import apply_changes
from registry.differences import describe_outcome
from registry.manifests import manifests_in, read_manifests

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.5


@contextmanager
def applying_changes(folder: Path) -> Iterator[None]:
    """A bad manifest stops the start. Later it is only logged, and the registry stays as it was."""
    if not folder.is_dir():
        raise CommandError(f"--watch needs a folder, and {folder} is not one.")
    stamp = _stamp(folder)
    _apply(folder)
    stopping = threading.Event()
    thread = threading.Thread(target=_watch, args=(folder, stamp, stopping), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def _watch(folder: Path, handled: object, stopping: threading.Event) -> None:
    latest = handled
    while not stopping.wait(LOOK_SECONDS):
        previous, latest = latest, _stamp(folder)
        # Files that are still being written are left until they have stayed the same for one look.
        if latest == handled or latest != previous:
            continue
        try:
            _apply(folder)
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


def _apply(folder: Path) -> None:
    outcome = apply_changes(Author.host(), read_manifests(manifests_in(folder)), from_manifest=True)
    if outcome.changes or outcome.notes:
        logger.info("Applied %s:\n%s", folder, describe_outcome(outcome))
