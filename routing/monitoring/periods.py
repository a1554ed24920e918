"""Work that is done once in each calendar period, such as each hour.

The database remembers the last period of each, so neither a restart nor a second process repeats the work.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db import transaction

from audit.alerts import report_conditions
from audit.models import Alert
from audit.models.statistics import PeriodicJob
from audit.statistics.counts import start_of
from reach_base.store import statements

logger = logging.getLogger(__name__)

# So that a figure which hovers around its limit is one alert, and not one every other minute.
CLEARS_AFTER = timedelta(minutes=10)


@dataclass(frozen=True)
class OncePerPeriod:
    """`act` is given what `look` found. Looking may be slow, so it runs before the transaction that acts."""

    name: str
    seconds: int
    look: Callable[[datetime], Any]
    act: Callable[[Any], None]


def alert_check(
    kind: str, seconds: int, look: Callable[[datetime], list[Alert]], clears_after: timedelta = CLEARS_AFTER
) -> OncePerPeriod:
    """Raises the alerts that `look` finds, and clears those of its kind that it no longer finds."""
    return OncePerPeriod(kind, seconds, look, partial(report_conditions, kind, clears_after=clears_after))


def run_due(jobs: Iterable[OncePerPeriod], now: datetime) -> None:
    """Run each job that has not run in its current period. One that fails does not hold up the others."""
    done = dict(PeriodicJob.objects.values_list("name", "period_start"))
    for job in jobs:
        start = start_of(now, job.seconds)
        if job.name not in done or done[job.name] < start:
            try:
                _run(job, now, start)
            except Exception:
                logger.exception("The job %s failed, and will be tried again", job.name)


def _run(job: OncePerPeriod, now: datetime, start: datetime) -> None:
    found = job.look(now)
    with transaction.atomic():
        earlier = PeriodicJob.objects.filter(name=job.name, period_start__lt=start)
        if earlier.update(period_start=start) or statements.insert(PeriodicJob(name=job.name, period_start=start)):
            job.act(found)
