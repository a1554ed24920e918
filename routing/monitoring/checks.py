"""Checks the statistics for what deserves an alert, and runs such work once in each calendar period, such as an hour.

A check only reads. The database remembers each job's last period, so no restart or second process repeats the work.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet, Sum
from django.utils import timezone

from audit.alerts import Condition, new_alert, report_conditions
from audit.models import TURNED_AWAY, Alert, Outcome, PeriodicJob, Tally
from audit.statistics import Figures, figures_by, start_of, tallies
from reach_base.store import statements
from registry.models import Capability, CapabilityVersion, Route
from registry.snapshot.flows import PLAN

logger = logging.getLogger(__name__)

LOW_TRAFFIC, ERROR_RATE, UNUSUAL_VOLUME, DENIAL_BURST = "low_traffic", "error_rate", "unusual_volume", "denial_burst"

IDLE_FOR = timedelta(days=14)
# Tallies are five minutes wide, so this reaches back 10 to 15 minutes.
RECENTLY = timedelta(minutes=10)
ERROR_PERCENT = 5
# With fewer, a single error would be over the limit.
ERROR_MIN_CALLS = 20
DENIALS = 20
VOLUME_FACTOR = 3
VOLUME_MIN_CALLS = 100
# An agent's past ends a day ago, so that a surge does not become its own baseline while it lasts.
PAST_ENDS, PAST_BEGINS = timedelta(days=1), timedelta(days=8)


def low_traffic(now: datetime) -> list[Alert]:
    """Active tools that nobody has called for two weeks."""
    since = now - IDLE_FOR
    accepted = tallies(Tally.Span.DAY, since).exclude(outcome__in=TURNED_AWAY)
    called = set(accepted.values_list("capability", flat=True).distinct())
    routes = Route.objects.filter(position=0, capability__state=Capability.State.ACTIVE)
    old_enough = _active_throughout(since)
    tools = routes.order_by("capability__name").values_list("capability", "capability__name", "service__name")
    idle = f"has not been called in {IDLE_FOR.days} days. Make it easier to find, grant it, or disable it."
    return [
        new_alert(LOW_TRAFFIC, Alert.Severity.INFO, f"{name} {idle}", key=name, service=service, subject=name)
        for pk, name, service in tools
        if pk in old_enough and name not in called
    ]


def error_rate(now: datetime) -> list[Alert]:
    """Tools that have lately failed too often."""
    recent = figures_by(tallies(Tally.Span.FIVE_MINUTES, now - RECENTLY), "capability", "service")
    busy = {key: each for key, each in recent.items() if each.attempted >= ERROR_MIN_CALLS}
    failing = {key: each for key, each in busy.items() if (each.error_percent or 0) > ERROR_PERCENT}
    in_use = {PLAN, *_tools_in_use().filter(name__in=[name for name, _ in failing]).values_list("name", flat=True)}
    return [_failing_tool(name, service, each) for (name, service), each in failing.items() if name in in_use]


def _failing_tool(name: str, service: str, figures: Figures) -> Alert:
    text = f"{name} failed in {figures.errors} of its last {figures.attempted} calls ({figures.error_percent:.1f}%)."
    return new_alert(ERROR_RATE, Alert.Severity.WARNING, text, key=f"{service}/{name}", service=service, subject=name)


def denial_burst(now: datetime) -> list[Alert]:
    """Agents that have lately been denied many times."""
    denied = tallies(Tally.Span.FIVE_MINUTES, now - RECENTLY).filter(outcome=Outcome.DENIED)
    return [
        _about_agent(DENIAL_BURST, agent, f"was denied {figures.calls} times within 15 minutes")
        for agent, figures in figures_by(denied, "agent").items()
        if figures.calls >= DENIALS
    ]


def unusual_volume(now: datetime) -> list[Alert]:
    """Agents that call far more than in their busiest hour of the past week. One without a past is left alone."""
    last_hour = figures_by(tallies(Tally.Span.FIVE_MINUTES, now - timedelta(minutes=55)), "agent")
    busy = {agent: figures.calls for agent, figures in last_hour.items() if figures.calls >= VOLUME_MIN_CALLS}
    past = tallies(Tally.Span.HOUR, now - PAST_BEGINS, now - PAST_ENDS).filter(agent__in=busy)
    peaks: dict[str, int] = {}
    for agent, _, calls in past.values_list("agent", "start").annotate(Sum("calls")):
        peaks[agent] = max(calls, peaks.get(agent, 0))
    surge = "made {} calls in an hour; its busiest hour in the week before had {}"
    return [
        _about_agent(UNUSUAL_VOLUME, agent, surge.format(busy[agent], peak))
        for agent, peak in peaks.items()
        if busy[agent] > VOLUME_FACTOR * peak
    ]


def _tools_in_use() -> QuerySet[Capability]:
    return Capability.objects.exclude(state=Capability.State.DISABLED)


def _about_agent(kind: str, agent: str, what: str) -> Alert:
    return new_alert(kind, Alert.Severity.WARNING, f"Agent {agent} {what}.", key=agent, subject=agent)


def _active_throughout(since: datetime) -> set[int]:
    """The ids of the capabilities that have been active ever since then."""
    active: dict[int, bool] = {}
    versions = CapabilityVersion.objects.order_by("number").values_list("capability", "created_at", "document")
    for pk, created_at, document in versions.iterator():
        is_active = document.get("state", Capability.State.ACTIVE) == Capability.State.ACTIVE
        active[pk] = is_active and (created_at <= since or active.get(pk, False))
    return {pk for pk, throughout in active.items() if throughout}


def _out_of_use(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
    return alerts.exclude(subject=PLAN).exclude(subject__in=_tools_in_use().values("name"))


def _called_or_not_active(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
    called = tallies(Tally.Span.FIVE_MINUTES, timezone.now() - RECENTLY).exclude(outcome__in=TURNED_AWAY)
    active = Capability.objects.filter(state=Capability.State.ACTIVE)
    return alerts.filter(Q(subject__in=called.values("capability")) | ~Q(subject__in=active.values("name")))


# With these, a remedy need not wait for the next check.
FAILING_TOOLS = Condition((ERROR_RATE,), _out_of_use)
IDLE_TOOLS = Condition((LOW_TRAFFIC,), _called_or_not_active)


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
