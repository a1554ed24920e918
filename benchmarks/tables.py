"""Results go to standard output as Markdown, and progress to standard error."""

import os
import platform
import sys


def print_machine(*more):
    print(f"{os.cpu_count()} cores", platform.machine(), f"Python {platform.python_version()}", *more, sep=", ")


def print_table(head, rows, labels=1):
    """The first `labels` columns are text, and the rest are figures."""
    print(f"\n| {' | '.join(head)} |\n|{'---|' * labels}{'--:|' * (len(head) - labels)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def verdict(met):
    return "met" if met else "**missed**"


def progress(text):
    print(text, file=sys.stderr, flush=True)
