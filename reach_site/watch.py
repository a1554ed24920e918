"""Applies a folder's manifests whenever they change."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import watchfiles
from django.core.management import CommandError
from django.db import Error as DatabaseError

from audit.rows import release_connection
from reach_base.problems import InvalidInput
from registry.author import Author
from registry.changes import apply_changes
from registry.differences import describe_outcome
from registry.manifests import manifests_in, read_manifests

logger = logging.getLogger(__name__)


@contextmanager
def applying_changes(folder: Path) -> Iterator[None]:
    """A bad manifest stops the start. Later it is only logged, and the registry stays as it was."""
    if not folder.is_dir():
        raise CommandError(f"--watch needs a folder, and {folder} is not one.")
    _apply(folder)
    stopping = threading.Event()
    thread = threading.Thread(target=_watch, args=(folder, stopping), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def _watch(folder: Path, stopping: threading.Event) -> None:
    # The first pass comes without any change, and catches an edit made while the watch was being set up.
    pending = True
    for changes in watchfiles.watch(folder, stop_event=stopping, rust_timeout=1000, yield_on_timeout=True):
        if not (changes or pending):
            continue
        pending = False
        try:
            _apply(folder)
        except InvalidInput as error:
            logger.error("The manifests in %s were not applied:\n%s", folder, error)
        except DatabaseError as error:
            logger.error("The manifests in %s will be applied when the database is back: %s", folder, error)
            pending = True
        finally:
            release_connection()


def _apply(folder: Path) -> None:
    outcome = apply_changes(Author.host(), read_manifests(manifests_in(folder)), from_manifest=True)
    if outcome.changes:
        logger.info("Applied %s:\n%s", folder, describe_outcome(outcome))
