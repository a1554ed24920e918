"""`reach apply`: create or update what manifests describe."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from reach_site.management.base import ReachCommand
from registry.changes import apply_changes, describe_outcome
from registry.manifests.files import read_manifests
from registry.roles import Author


class Command(ReachCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a manifest, or a folder of them")
        parser.add_argument("--dry-run", action="store_true", help="print the difference and change nothing")
        parser.add_argument("--prune", action="store_true", help="remove what earlier manifests made and these omit")

    def handle(self, *, paths: list[Path], dry_run: bool, prune: bool, **_: Any) -> None:
        outcome = apply_changes(Author.host(), read_manifests(paths), from_manifest=True, prune=prune, dry_run=dry_run)
        self.say(describe_outcome(outcome))
        if dry_run:
            self.say("This was a dry run, so nothing was changed.")
