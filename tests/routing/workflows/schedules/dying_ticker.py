"""Takes one tick in process after process, each killed a statement later than the last. Prints how many died."""

import itertools
import os
import signal

import django

django.setup()

from django.db import connection, transaction  # noqa: E402

from reach_site.store import open_store  # noqa: E402
from routing.workflows.schedules.runs import tick  # noqa: E402
from tests.support.schedules import START  # noqa: E402


def die_after(statements):
    count = itertools.count(1)

    def execute_and_die(execute, *arguments):
        result = execute(*arguments)
        if next(count) == statements:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    return execute_and_die


open_store()
# A rehearsal, so that no child has to load anything.
with transaction.atomic():
    tick(START)
    transaction.set_rollback(True)
connection.close()
if connection.vendor == "postgresql":
    connection.close_pool()
for statements in itertools.count(1):
    if os.fork() == 0:
        with connection.execute_wrapper(die_after(statements)):
            tick(START)
        os._exit(0)
    if (code := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
        print(statements - 1)
        raise SystemExit(code)
