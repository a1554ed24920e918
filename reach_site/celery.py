"""The Celery app: Redis in a cluster, and a broker in this process's memory otherwise."""

import ssl
import threading
from queue import Empty
from typing import Any
from urllib.parse import urlsplit

from celery import Celery
from django.conf import settings
from kombu.transport import memory

# Celery's Django fix-up would put the working folder on the import path and reconnect around every task.
app = Celery("reach", fixups=[])
app.set_default()
app.conf.update(
    broker_url=settings.REACH_REDIS_URL or "memory://localhost",
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    # Otherwise a worker exits when Redis answers with an error, as it does when out of memory.
    broker_channel_error_retry=True,
    task_default_queue="reach",
    task_ignore_result=True,
    worker_pool="threads",
    worker_concurrency=settings.REACH_WORKER_THREADS,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    # Only a worker loads these, which keeps commands quick to start.
    imports=["routing.calls.tasks", "reach_site.jobs"],
)
if settings.REACH_CLUSTER:
    app.conf.broker_transport_options = {
        # Publishing fails fast, because the sweeper will enqueue the call again.
        "max_retries": 0,
        "socket_connect_timeout": 1,
        "socket_timeout": 2,
        # The sweeper also replaces lost messages, so Redis need not track them. If it does, each acknowledgement
        # that fails during an outage takes up a prefetch slot for good, until the worker takes no more calls.
        "ack_emulation": False,
    }
    if urlsplit(settings.REACH_REDIS_URL).scheme == "rediss":
        # Left to itself, kombu accepts any certificate.
        app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
    # A worker takes a call only when it has a thread for it, and leaves the rest to other workers.
    app.conf.update(task_acks_late=True, worker_prefetch_multiplier=1)
else:
    app.conf.broker_transport = "reach_site.celery:Transport"
    # A worker at its prefetch limit would stall for two seconds.
    app.conf.worker_prefetch_multiplier = 0

_arrived = threading.Event()


class Channel(memory.Channel):
    """Announces each message that is put into a queue."""

    def _put(self, queue: str, message: Any, **kwargs: Any) -> None:
        super()._put(queue, message, **kwargs)
        _arrived.set()


class Transport(memory.Transport):
    """Kombu's broker in memory, with a worker that sleeps until a message comes. Kombu's own can only poll."""

    Channel = Channel
    cycle: Any

    def drain_events(self, connection: Any, timeout: float | None = None, **_: Any) -> None:
        """Delivers one message, or returns when there may be one. Celery calls this in a loop."""
        # Cleared before looking, so that a message which comes in between ends the wait.
        _arrived.clear()
        try:
            self.cycle.get(self._deliver, timeout=timeout)
        except Empty:
            if not _arrived.wait(timeout):
                raise TimeoutError from None
