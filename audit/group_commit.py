"""Lets threads share one SQLite commit, and so one wait for the disk. PostgreSQL does this by itself."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, transaction

T = TypeVar("T")


class _Job:
    def __init__(self, work: Callable[[], Any]) -> None:
        self.work = work
        self.outcome: Future[Any] = Future()
        # Set when the job is done, or when it is this thread's turn to commit for everyone.
        self.wake = threading.Event()


_jobs: list[_Job] = []
_jobs_lock = threading.Lock()


def commit(work: Callable[[], T]) -> T:
    """Run `work` in a transaction and return once that is durable.

    It may run on another thread, and again after a rollback, so it must do nothing but use the database.
    """
    connection = connections[DEFAULT_DB_ALIAS]
    if connection.vendor != "sqlite" or connection.in_atomic_block:
        with transaction.atomic():
            return work()
    job = _Job(work)
    with _jobs_lock:
        _jobs.append(job)
        first = len(_jobs) == 1
    if not first:
        job.wake.wait()
    if not job.outcome.done():
        _lead()
    return job.outcome.result()


def _lead() -> None:
    batch = _jobs.copy()
    try:
        _run(batch)
    finally:
        with _jobs_lock:
            del _jobs[: len(batch)]
            successor = _jobs[:1]
        for job in batch:
            job.outcome.cancel()  # Has no effect unless the leader was interrupted.
        for job in successor + batch:
            job.wake.set()


def _run(batch: list[_Job]) -> None:
    while batch:
        results: list[Any] = []
        working = False
        try:
            with transaction.atomic():
                working = True
                for job in batch:
                    results.append(job.work())
                working = False
        except Exception as error:
            # One job's error is its own, and the rest go again. A failure to begin or commit is everyone's.
            for job in [batch[len(results)]] if working else batch:
                job.outcome.set_exception(error)
        else:
            for job, result in zip(batch, results, strict=True):
                job.outcome.set_result(result)
        batch = [job for job in batch if not job.outcome.done()]
