"""`reach audit`: verifies, exports, prunes and erases from the history."""

import signal
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError

from audit.history import checkpoints, verification
from audit.history.export import FORMATS, export
from audit.history.search.filters import FILTERS, read_filters
from audit.history.search.scope import EVERYTHING
from reach_site.management.base import ReachCommand
from registry.roles import Author
from routing.calls.retention.erasure import erase_user
from routing.calls.retention.pruning import apply_retention


def _export(command: object, **options: Any) -> None:
    filters = read_filters((name, value) for name in FILTERS for value in options[name] or ())
    try:
        sys.stdout.buffer.writelines(export(Author.host().name, filters, EVERYTHING, options["format"]))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # The reader has had enough, as `head` does. End as other commands would.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPIPE)


def _verify(command: ReachCommand, *, files: list[Path] | None, **_: Any) -> None:
    files = files or checkpoints.configured_files()
    try:
        report = verification.verify(files, on_fault=lambda fault: command.say(str(fault)))
    except OSError as error:
        raise CommandError(f"The checkpoints cannot be read: {error}") from None
    if report.faults:
        raise CommandError(f"The history does not verify. {report.problem}")
    intact = f"Entries {report.first} to {report.last} are intact."
    command.say(intact if report.last >= report.first else "The history is empty.")
    if files:
        command.say(f"Checkpoints that agree: {report.checkpoints}.")
    else:
        command.say("No checkpoints were checked, so a rollback of the whole database would not show.")


def _checkpoint(command: ReachCommand, **_: Any) -> None:
    command.say(checkpoints.make_checkpoint().line())


def _erase(command: ReachCommand, *, user_id: str, **_: Any) -> None:
    erased = erase_user(Author.host(), user_id)
    command.say(f"Entries erased from: {erased.entries}. Calls removed: {erased.calls}.")
    if erased.still_named_by:
        command.say("The configuration still names this user. Remove these, then erase again:")
        command.say("\n".join(f"  {name}" for name in erased.still_named_by))


def _prune(command: ReachCommand, *, past_damage: bool, **_: Any) -> None:
    removed = apply_retention(Author.host().name, past_damage)
    command.say(f"Reads removed: {removed.reads}. Timelines of other calls dropped: {removed.timelines}.")
    if settings.REACH_HISTORY_DAYS is None:
        command.say("Entries are kept, since REACH_HISTORY_DAYS is not set.")
    else:
        command.say(f"Entries removed: {removed.entries.count}.")
    if removed.entries.obstacle:
        raise CommandError(f"Some old entries were kept. {removed.entries.obstacle}")


class Command(ReachCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(required=True, metavar="ACTION")

        def action(name: str, run: Callable[..., None], summary: str) -> ArgumentParser:
            own = actions.add_parser(name, help=summary, description=summary)
            own.set_defaults(run=run)
            return own

        verify = action("verify", _verify, "seal what is pending and check the chain")
        meaning = "check against this file too; may be repeated (default: REACH_CHECKPOINT_FILE)"
        verify.add_argument("--checkpoints", dest="files", action="append", type=Path, metavar="FILE", help=meaning)
        listing = action("export", _export, "write history to standard output, oldest first")
        listing.add_argument("--format", choices=FORMATS, default="jsonl")
        for name, label in FILTERS.items():
            listing.add_argument(f"--{name.replace('_', '-')}", action="append", metavar="TEXT", help=str(label))
        action("checkpoint", _checkpoint, "print a signed checkpoint, to keep outside the database")
        erase = action("erase", _erase, "erase one end user's data; this cannot be undone")
        erase.add_argument("user_id", metavar="USER_ID", help="the id by which calls name the end user")
        prune = action("prune", _prune, "apply the retention settings now")
        prune.add_argument("--past-damage", action="store_true", help="also remove old entries that do not verify")

    def handle(self, *, run: Callable[..., None], **options: Any) -> None:
        run(self, **options)
