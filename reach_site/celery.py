"""The Celery app: Redis in a cluster, and a broker in this process's memory otherwise."""

from celery import Celery, beat
from django.conf import settings

from reach_site import housekeeping
from routing.calls import tasks  # noqa: F401

# Celery's Django fix-up would put the working folder on the import path and reconnect around every task.
app = Celery("reach", fixups=[])
app.set_default()
app.conf.update(
    broker_url=settings.REACH_REDIS_URL or "memory://localhost",
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    task_default_queue="reach",
    task_ignore_result=True,
    worker_pool="threads",
    worker_concurrency=settings.REACH_WORKER_THREADS,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    beat_schedule={"housekeeping": {"task": housekeeping.clean_up.name, "schedule": 3600}},
)
if settings.REACH_CLUSTER:
    # Publishing fails fast, because the sweeper will enqueue the call again.
    app.conf.broker_transport_options = {"max_retries": 0, "socket_connect_timeout": 1, "socket_timeout": 5}
else:
    # By default this broker is polled once a second, and a worker at its prefetch limit stalls for two.
    app.conf.broker_transport_options = {"polling_interval": 0.01}
    app.conf.worker_prefetch_multiplier = 0


def run_beat() -> None:
    # The schedule is fixed in code. The default scheduler would keep files in the working folder.
    beat.Service(app, scheduler_cls=beat.Scheduler).start()
