"""Runs each job once in each of its periods. The database remembers, so restarts and other processes change nothing."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from celery import shared_task
from django.db import transaction
from django.utils import timezone

from audit.alerts import report_conditions
from audit.history import followers
from audit.models import Alert
from audit.statistics.counting import prune, start_of
from audit.statistics.models import PeriodicJob
from reach_base.store import statements
from routing.monitoring import checks, usage

logger = logging.getLogger(__name__)

TICK_SECONDS = 60
HOUR = 3600
WEEK = 7 * 24 * HOUR
# So that a figure which hovers around its limit is one alert, and not one every other minute.
CALM_FOR = timedelta(minutes=10)


@dataclass(frozen=True)
class Job:
    """Looking may be slow, so it is kept out of the transaction that acts: on SQLite that holds up every call."""

    name: str
    seconds: int
    look: Callable[[datetime], Any]
    act: Callable[[Any], None]


def _check(kind: str, seconds: int, look: Callable[[datetime], list[Alert]], clears_after: timedelta = CALM_FOR) -> Job:
    return Job(kind, seconds, look, partial(report_conditions, kind, clears_after=clears_after))


JOBS = (
    _check(checks.ERROR_RATE, TICK_SECONDS, checks.error_rate),
    _check(checks.DENIAL_BURST, TICK_SECONDS, checks.denial_burst),
    _check(checks.UNUSUAL_VOLUME, 5 * TICK_SECONDS, checks.unusual_volume),
    _check(checks.LOW_TRAFFIC, HOUR, checks.low_traffic, timedelta()),
    Job("usage_report", WEEK, lambda now: usage.weekly_messages(start_of(now, WEEK)), usage.send),
    Job("prune_statistics", HOUR, lambda now: now, prune),
)


@shared_task(name="reach.monitor")
def monitor() -> None:
    try:
        followers.catch_up()
    except Exception:
        logger.exception("The statistics may be behind")
    try:
        run_due_jobs(timezone.now())
    finally:
        statements.release_connection()


def run_due_jobs(now: datetime) -> None:
    done = dict(PeriodicJob.objects.values_list("name", "period_start"))
    for job in JOBS:
        start = start_of(now, job.seconds)
        if job.name not in done or done[job.name] < start:
            try:
                _run(job, now, start)
            except Exception:
                logger.exception("The job %s failed, and will be tried again", job.name)


def _run(job: Job, now: datetime, start: datetime) -> None:
    found = job.look(now)
    with transaction.atomic():
        earlier = PeriodicJob.objects.filter(name=job.name, period_start__lt=start)
        if earlier.update(period_start=start) or statements.insert(PeriodicJob(name=job.name, period_start=start)):
            job.act(found)
