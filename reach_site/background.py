"""Starts and stops what runs in the background of a server, a worker or beat."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from django.conf import settings

from audit.alerts.delivery import delivering
from reach_site.celery import app
from reach_site.jobs import AT_SHUTDOWN, JOBS
from reach_site.scheduler import Job, run_and_log, scheduling
from registry import callbacks
from registry.credentials.tokens import finish_renewals
from routing.calls import broker
from routing.calls.recovery import late_outcomes, processes, sweeper
from routing.resilience import probes
from routing.search.ranking.index import indexer


@contextmanager
def of_server(url: str) -> Iterator[None]:
    """An embedded server is also its own worker and beat."""
    if settings.REACH_CLUSTER:
        threading.Thread(target=broker.relay_from_redis, daemon=True).start()
        with _jobs_and_deliveries("server", url):
            yield
    else:
        sweeper.make_everything_due()
        # The periodic jobs stop last, as calls that are draining still need their leases.
        with _jobs_and_deliveries("server", url), _embedded_worker(), of_beat():
            yield


def of_worker() -> AbstractContextManager[None]:
    return _jobs_and_deliveries("worker")


def of_beat() -> AbstractContextManager[None]:
    """Sends the tasks of the jobs that run once for the whole installation."""
    return scheduling([_sender(job) for job in JOBS if job.task], run_at_start=False)


def _sender(job: Job) -> Job:
    def send_periodic_task() -> None:
        app.send_task(job.task)

    return Job(send_periodic_task, job.seconds)


@contextmanager
def _jobs_and_deliveries(role: str, url: str = "") -> Iterator[None]:
    processes.begin(role, url)
    indexer.stopping.clear()
    threading.Thread(target=run_and_log, args=[probes.warm_up], daemon=True).start()
    try:
        with scheduling(job for job in JOBS if not job.task and (role == "server" or not job.servers_only)):
            try:
                with delivering(callbacks.directory):
                    yield
            finally:
                # The model's runtime aborts if the process ends in the middle of an encoding.
                indexer.stopping.set()
                finish_renewals()
    finally:
        for function in AT_SHUTDOWN:
            run_and_log(function)
        late_outcomes.warn_of_lost_answers()
        run_and_log(processes.report_stopped)


@contextmanager
def _embedded_worker() -> Iterator[None]:
    ready = threading.Event()
    worker: Any = app.WorkController(
        ready_callback=lambda _: ready.set(), without_heartbeat=True, without_mingle=True, without_gossip=True
    )
    threading.Thread(target=worker.start, daemon=True).start()
    if not ready.wait(60):
        raise RuntimeError("The embedded worker did not start.")
    try:
        yield
    finally:
        # Calls that are running finish. Queued ones stay in the database for the next start.
        worker.consumer.cancel_task_queue(app.conf.task_default_queue)
        worker.pool.stop()
