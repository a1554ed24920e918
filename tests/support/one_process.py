"""Runs commands and opens pages in one new process, and prints their texts and the modules that were imported.

Run as: one_process.py STEP..., where a step is a page's path or a command line.
"""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout

import django
from django.core.management import call_command


def main(steps):
    django.setup()
    import reach_site.asgi  # noqa: F401
    from reach_site.store import open_store
    from tests.reach_site.console.visitor import Visitor

    open_store()
    visitor = Visitor("ann", "admin")
    pages = {step: visitor.read(step) for step in steps if step.startswith("/")}
    modules = list(sys.modules)
    print(json.dumps(pages | {step: run(step) for step in steps if step not in pages} | {"modules": modules}))


def run(command):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            call_command(*command.split())
        except SystemExit as failure:
            err.write(str(failure.code))
    return {"out": out.getvalue(), "err": err.getvalue()}


if __name__ == "__main__":
    main(sys.argv[1:])
