"""Runs in every server and worker: renews leases, sweeps, and reports that the process is alive.

It does not depend on beat or the broker, because those are among the things whose loss it must survive.
"""

import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from django.conf import settings
from django.db import OperationalError, ProgrammingError, transaction
from django.utils import timezone

from audit.alerts.delivery import delivering
from audit.history import checkpoints, followers, sealing, verification
from audit.history.floods import FLUSH_SECONDS, floods
from reach_base.store import master_keys
from reach_base.store.statements import release_connection
from registry import callbacks
from registry.credentials.tokens import finish_renewals
from routing.calls import receipts
from routing.calls.models import Process
from routing.calls.recovery import withdrawn_callers
from routing.calls.recovery.late_outcomes import store_kept_answers, warn_of_lost_answers
from routing.calls.recovery.leases import renew_leases
from routing.calls.recovery.processes import REPORT_SECONDS
from routing.calls.recovery.sweeper import sweep, watch_redis
from routing.resilience import monitors, probes, shared_state, slots

T = TypeVar("T")

logger = logging.getLogger(__name__)

SWEEP_SECONDS = 1

# What the layers above want repeated, each with its pause in seconds.
more_jobs: list[tuple[Callable[[], object], float]] = []


def guarded(job: Callable[[], T]) -> T | None:
    try:
        return job()
    except (OperationalError, ProgrammingError) as error:
        # An outage meets every job every second, and their tracebacks would all say the same.
        logger.error("%s cannot use the database, and will be tried again: %s", job.__name__, error)
    except Exception:
        logger.exception("%s failed, and will be tried again", job.__name__)
    finally:
        release_connection()
    return None


@contextmanager
def keeping(role: str, url: str = "") -> Iterator[None]:
    process = Process(name=f"{socket.gethostname()}:{os.getpid()}", role=role, url=url)
    stopping = threading.Event()

    def report() -> None:
        process.seen_at, process.master_key_ids = timezone.now(), [key.id for key in master_keys.load()]
        with transaction.atomic():
            process.save()

    def repeat(job: Callable[[], object], seconds: float) -> None:
        guarded(job)
        while not stopping.wait(seconds):
            guarded(job)

    # A thread each, so that a long sweep cannot let leases lapse.
    jobs = [
        (renew_leases, settings.REACH_LEASE_SECONDS / 4),
        (slots.renew_places, settings.REACH_LEASE_SECONDS / 4),
        (monitors.sync, monitors.SYNC_SECONDS),
        (probes.probe_due, probes.TICK_SECONDS),
        (sweep, SWEEP_SECONDS),
        (withdrawn_callers.end_held_calls, withdrawn_callers.CHECK_SECONDS),
        (store_kept_answers, SWEEP_SECONDS),
        (receipts.store, receipts.STORE_SECONDS),
        (watch_redis, shared_state.WATCH_SECONDS),
        (report, REPORT_SECONDS),
        (sealing.keep_up, sealing.SEAL_SECONDS),
        (followers.keep_up, sealing.SEAL_SECONDS),
        (floods.flush_due, FLUSH_SECONDS),
        (checkpoints.keep_checkpoint, checkpoints.CHECKPOINT_SECONDS),
        (verification.continue_requested_check, verification.PAUSE_SECONDS),
        *more_jobs,
    ]
    threads = [threading.Thread(target=repeat, args=job, daemon=True) for job in jobs]
    threads.append(threading.Thread(target=guarded, args=[probes.warm_up], daemon=True))
    for thread in threads:
        thread.start()
    try:
        with delivering(callbacks.directory):
            yield
    finally:
        finish_renewals()
        stopping.set()
        for thread in threads:
            thread.join(REPORT_SECONDS)
        for last_job in (store_kept_answers, receipts.store, floods.flush, sealing.seal, checkpoints.keep_checkpoint):
            guarded(last_job)
        warn_of_lost_answers()
        guarded(Process.objects.filter(pk=process.pk).delete)
