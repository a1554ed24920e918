"""Conditions that deserve an alert. Each check only reads, and returns the alerts for what it finds."""

from datetime import datetime, timedelta

from django.db.models import Sum
from django.urls import reverse

from audit.admin.display import page_url
from audit.alerts import new_alert
from audit.models import Alert, Entry
from audit.statistics.figures import figures_by, tallies
from audit.statistics.models import TURNED_AWAY, Outcome, Tally
from registry.models import Capability, CapabilityVersion, Route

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
# An agent's past ends a day ago, so that a surge does not become its own yardstick while it lasts.
PAST_ENDS, PAST_BEGINS = timedelta(days=1), timedelta(days=8)


def low_traffic(now: datetime) -> list[Alert]:
    since = now - IDLE_FOR
    accepted = tallies(Tally.Span.DAY, since).exclude(outcome__in=TURNED_AWAY)
    called = set(accepted.values_list("capability", flat=True).distinct())
    routes = Route.objects.filter(position=0, capability__state=Capability.State.ACTIVE)
    old_enough = _active_throughout(since)
    return [
        new_alert(
            LOW_TRAFFIC,
            Alert.Severity.INFO,
            f"{name} has not been called in {IDLE_FOR.days} days. Improve its description, grant it, or switch it off.",
            key=name,
            service=service,
            link=f"{reverse('misses')}?tool={name}",
        )
        for pk, name, service in routes.order_by("capability__name").values_list(
            "capability", "capability__name", "service__name"
        )
        if pk in old_enough and name not in called
    ]


def error_rate(now: datetime) -> list[Alert]:
    recent = figures_by(tallies(Tally.Span.FIVE_MINUTES, now - RECENTLY), "capability", "service")
    return [
        new_alert(
            ERROR_RATE,
            Alert.Severity.WARNING,
            f"{capability} failed in {each.errors} of its last {each.attempted} calls ({each.error_percent:.1f}%).",
            key=f"{service}/{capability}",
            service=service,
            link=page_url(Entry, "changelist", capability=capability, service=service),
        )
        for (capability, service), each in recent.items()
        if capability and each.attempted >= ERROR_MIN_CALLS and (each.error_percent or 0) > ERROR_PERCENT
    ]


def denial_burst(now: datetime) -> list[Alert]:
    denied = tallies(Tally.Span.FIVE_MINUTES, now - RECENTLY).filter(outcome=Outcome.DENIED)
    return [
        _about_agent(DENIAL_BURST, agent, f"was denied {figures.calls} times within 15 minutes", status="denied")
        for agent, figures in figures_by(denied, "agent").items()
        if figures.calls >= DENIALS
    ]


def unusual_volume(now: datetime) -> list[Alert]:
    """An agent with no calls in its past has no yardstick, and is left alone."""
    last_hour = figures_by(tallies(Tally.Span.FIVE_MINUTES, now - timedelta(minutes=55)), "agent")
    busy = {agent: figures.calls for agent, figures in last_hour.items() if figures.calls >= VOLUME_MIN_CALLS}
    past = tallies(Tally.Span.HOUR, now - PAST_BEGINS, now - PAST_ENDS).filter(agent__in=busy)
    peaks: dict[str, int] = {}
    for agent, _, calls in past.values_list("agent", "start").annotate(Sum("calls")):
        peaks[agent] = max(calls, peaks.get(agent, 0))
    return [
        _about_agent(
            UNUSUAL_VOLUME,
            agent,
            f"made {busy[agent]} calls in an hour; its busiest hour in the week before had {peak}",
        )
        for agent, peak in peaks.items()
        if busy[agent] > VOLUME_FACTOR * peak
    ]


def _about_agent(kind: str, agent: str, what: str, **filters: str) -> Alert:
    link = page_url(Entry, "changelist", agent=agent, **filters)
    return new_alert(kind, Alert.Severity.WARNING, f"Agent {agent} {what}.", key=agent, link=link)


def _active_throughout(since: datetime) -> set[int]:
    active: dict[int, bool] = {}
    versions = CapabilityVersion.objects.order_by("number").values_list("capability", "created_at", "document")
    for pk, created_at, document in versions.iterator():
        is_active = document.get("state", Capability.State.ACTIVE) == Capability.State.ACTIVE
        active[pk] = is_active and (created_at <= since or active.get(pk, False))
    return {pk for pk, throughout in active.items() if throughout}
