"""`reach backup`: write the whole store to a file."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from reach_base.store import master_keys
from reach_site.backups.operations import back_up
from reach_site.management.base import ReachCommand


class Command(ReachCommand):
    opens_store = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("path", type=Path, metavar="FILE", help="a new file, or an earlier backup to replace")

    def handle(self, *, path: Path, **_: Any) -> None:
        held = [key.id for key in master_keys.load()]
        contents = back_up(path.resolve())
        self.say(f"Backed up the store as of {contents.made_at} to {path} ({path.stat().st_size:,} bytes).")
        for key_id in contents.master_key_ids:
            where = f"It is in {master_keys.source()}" if key_id in held else f"It is NOT in {master_keys.source()}"
            self.say(f"A restore needs master key {key_id}. {where}. The backup does not hold it: keep a copy apart.")
