"""What the commands share: an open store, and failures as plain messages."""

import argparse
import sys
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser
from django.db import Error as DatabaseError
from django.utils.text import capfirst

from reach_base.problems import InvalidInput
from reach_site.cli import COMMANDS
from reach_site.store import open_store

MAX_PROBLEMS_SHOWN = 50


class ReachCommand(BaseCommand):
    """Opens the store, hides Django's own options, and reports errors without a traceback."""

    requires_system_checks = []
    opens_store = True

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        name = subcommand.replace("_", "-")
        self.help = self.help or f"{capfirst(COMMANDS[name])}."
        return super().create_parser(prog_name, name, **kwargs)

    def add_base_argument(self, parser: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> None:
        kwargs["help"] = argparse.SUPPRESS
        parser.add_argument(*args, **kwargs)

    def execute(self, *args: Any, **options: Any) -> None:
        try:
            if self.opens_store:
                open_store()
            super().execute(*args, **options)
        except InvalidInput as error:
            lines = [f"reach: {problem}" for problem in error.problems[:MAX_PROBLEMS_SHOWN]]
            if more := len(error.problems) - len(lines):
                lines.append(f"reach: and {more} more problems")
            sys.exit("\n".join([*lines, "Nothing was changed."]))
        except CommandError as error:
            sys.exit(f"reach: {error}")
        except DatabaseError as error:
            sys.exit(f"reach: the database cannot be used: {error}")

    def say(self, text: str = "") -> None:
        # Flushed, since a supervisor or a script may be waiting for this line.
        print(text, flush=True)

    def require_cluster(self) -> None:
        if not settings.REACH_CLUSTER:
            raise CommandError(
                "This is for a cluster, which needs DATABASE_URL, REDIS_URL and REACH_MASTER_KEYS. "
                "When embedded, `reach serve` does this work itself."
            )
