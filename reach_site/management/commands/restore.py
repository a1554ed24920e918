"""`reach restore`: load a backup, or make a store that you put back safe to start."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from reach_site.backups.operations import checked_backup, checklist, restore, restore_in_place
from reach_site.management.base import ReachCommand


class Command(ReachCommand):
    opens_store = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        what = parser.add_mutually_exclusive_group(required=True)
        what.add_argument("path", nargs="?", type=Path, metavar="FILE", help="from `reach backup`, for an empty store")
        what.add_argument("--in-place", action="store_true", help="after pg_restore, a snapshot or a failover")
        parser.add_argument("--revoke-keys", action="store_true", help="if you cannot tell which were revoked since")
        parser.add_argument("--dry-run", action="store_true", help="only check the file and the master key")

    def handle(self, *, path: Path | None, revoke_keys: bool, dry_run: bool, **_: Any) -> None:
        if not dry_run:
            self.say(checklist(restore(path, revoke_keys) if path else restore_in_place(revoke_keys)))
        elif path:
            contents = checked_backup(path)
            keys = ", ".join(contents.master_key_ids)
            self.say(f"The backup of {contents.made_at} is whole, and master key {keys} is here. Nothing was changed.")
        else:
            raise CommandError("--dry-run checks a file, so it does not go with --in-place.")
