"""Applies a folder's manifests whenever they change.

It polls, because file events miss network and container mounts, and a link that is switched to a new folder.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.core.management import CommandError
from django.db import Error as DatabaseError

from reach_base import exact_json
from reach_base.problems import InvalidInput
from reach_site.scheduler import Job, scheduling
from registry.changes import Item, apply_changes, check_items, describe_outcome
from registry.manifests.files import manifests_in, read_manifests
from registry.models import Grant
from registry.roles import Author

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.5

Entries = dict[tuple[str, bytes], Item]


@contextmanager
def applying_changes(folder: Path) -> Iterator[None]:
    """Apply the manifests now, and again at each change until the block ends.

    A bad manifest stops the start. Later it is only logged, and the registry stays as it was.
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
    """The allowing grants whose lines were deleted. Removing anything else could widen access or lose data."""
    was, now = (
        {
            item.kind.name_of(item.kind.with_defaults(item.document))
            for item in entries.values()
            if item.kind.model is Grant
        }
        for entries in (before, after)
    )
    yield from (grant for grant in Grant.objects.filter(effect=Grant.Effect.ALLOW) if str(grant) in was - now)
