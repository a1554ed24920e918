"""The threads that run beside a server or a worker."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from django.conf import settings

from reach_site.celery import app, run_beat
from routing.calls import broker
from routing.calls.keeper import keeping
from routing.calls.recovery import sweeper
from routing.search.indexer import indexing


@contextmanager
def of_server(url: str) -> Iterator[None]:
    if settings.REACH_CLUSTER:
        threading.Thread(target=broker.relay_from_redis, daemon=True).start()
    else:
        sweeper.make_everything_due()
    # The keeper stops last, as calls that are draining still need their leases.
    with keeping("server", url), indexing(), nullcontext() if settings.REACH_CLUSTER else _embedded_celery():
        yield


@contextmanager
def _embedded_celery() -> Iterator[None]:
    ready = threading.Event()
    worker: Any = app.WorkController(
        ready_callback=lambda _: ready.set(), without_heartbeat=True, without_mingle=True, without_gossip=True
    )
    for target in (worker.start, run_beat):
        threading.Thread(target=target, daemon=True).start()
    if not ready.wait(60):
        raise RuntimeError("The embedded worker did not start.")
    try:
        yield
    finally:
        # Calls that are running finish. Queued ones stay in the database for the next start.
        worker.consumer.cancel_task_queue(app.conf.task_default_queue)
        worker.pool.stop()
