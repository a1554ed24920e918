"""Runs periodic jobs. `reach_site.jobs` lists them.

Each job has a thread of its own, so a slow one cannot delay another, such as the renewal of leases. The scheduler needs
neither the broker nor the database, because its jobs are what recovers from their loss.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django.db import OperationalError, ProgrammingError

from reach_base.store.statements import release_connection

logger = logging.getLogger(__name__)

# How long a shutdown waits for a job that is in the middle of a run.
STOP_SECONDS = 5


@dataclass(frozen=True)
class Job:
    run: Callable[[], object]
    # The pause between the end of one run and the start of the next.
    seconds: float
    # For a job that only one process of the installation runs: the Celery task that takes it to a worker.
    task: str = ""
    servers_only: bool = False


@contextmanager
def scheduling(jobs: Iterable[Job], run_at_start: bool = True) -> Iterator[None]:
    """Repeat the jobs in the background until the block ends."""
    stopping = threading.Event()

    def repeat(job: Job) -> None:
        if run_at_start:
            run_and_log(job.run)
        while not stopping.wait(job.seconds):
            run_and_log(job.run)

    threads = [threading.Thread(target=repeat, args=[job], name=_name(job.run), daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join(STOP_SECONDS)


def run_and_log(function: Callable[[], object]) -> None:
    """Call the function, log its failure instead of raising it, and give back the database connection."""
    try:
        function()
    except (OperationalError, ProgrammingError) as error:
        # An outage meets every job every second, and their tracebacks would all say the same.
        logger.error("%s cannot use the database, and will be tried again: %s", _name(function), error)
    except Exception:
        logger.exception("%s failed, and will be tried again", _name(function))
    finally:
        release_connection()


def _name(function: Callable[[], object]) -> str:
    return getattr(function, "__name__", repr(function))
