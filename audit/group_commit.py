"""Lets threads share one SQLite commit, and so one wait for the disk. PostgreSQL does this by itself."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from audit import shared_connections
from audit.writes import note_write

T = TypeVar("T")


class _Job:
    done = False
    result: Any = None
    error: Exception | None = None

    def __init__(self, work: Callable[[], Any]) -> None:
        self.work = work
        # Released when the job is done, or when it is this thread's turn to commit for everyone.
        self.wake = threading.Lock()
        self.wake.acquire()


_jobs: list[_Job] = []
_jobs_lock = threading.Lock()


def commit(work: Callable[[], T], *, one_write: bool = False) -> T:
    """Run `work` in a transaction and return once that is durable.

    It may run on another thread, and again after a rollback, so it must do nothing but use the database.
    With `one_write` it makes at most one change and locks nothing, so PostgreSQL is spared BEGIN and COMMIT.
    """
    own = connections[DEFAULT_DB_ALIAS]
    if not shared_connections.can_stand_in_for(own):
        with nullcontext() if one_write and not own.in_atomic_block else transaction.atomic():
            return work()
    note_write()
    job = _Job(work)
    with _jobs_lock:
        _jobs.append(job)
        first = len(_jobs) == 1
    if not first:
        job.wake.acquire()
    if not job.done:
        _lead(own)
    if job.error:
        raise job.error
    return job.result


def _lead(own: BaseDatabaseWrapper) -> None:
    batch = _jobs.copy()
    try:
        connections[DEFAULT_DB_ALIAS] = shared_connections.writer()
        _run(batch)
    finally:
        connections[DEFAULT_DB_ALIAS] = own
        with _jobs_lock:
            del _jobs[: len(batch)]
            successor = _jobs[:1]
        for job in batch:
            if not job.done:
                job.done, job.error = True, OperationalError("the commit was interrupted")
        for job in successor + batch[1:]:
            job.wake.release()


def _run(batch: list[_Job]) -> None:
    while batch:
        working = None
        try:
            with transaction.atomic():
                for working in batch:
                    working.result = working.work()
                working = None
        except Exception as error:
            # One job's error is its own, and the rest go again. A failure to begin or commit is everyone's.
            for job in [working] if working else batch:
                job.done, job.error = True, error
        else:
            for job in batch:
                job.done = True
        batch = [job for job in batch if not job.done]
