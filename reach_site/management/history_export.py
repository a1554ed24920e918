"""`reach audit export`."""

import argparse
import signal
import sys
from typing import Any

from audit.history.export import FORMATS, export
from audit.history.search.filters import FILTERS, read_filters
from audit.history.search.scope import EVERYTHING
from registry.roles import Author


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=FORMATS, default="jsonl")
    for name, label in FILTERS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", action="append", metavar="TEXT", help=str(label))


def export_history(command: object, **options: Any) -> None:
    filters = read_filters((name, value) for name in FILTERS for value in options[name] or ())
    try:
        sys.stdout.buffer.writelines(export(Author.host().name, filters, EVERYTHING, options["format"]))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # The reader has had enough, as `head` does. End as other commands would.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPIPE)
