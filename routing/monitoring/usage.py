"""The usage report: who called what in some whole days, what failed, and which grants nobody needed."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo

from django.db.models import QuerySet
from django.urls import reverse
from django.utils.http import urlencode

from audit.alerts import outbox
from audit.models import TURNED_AWAY, Outcome, Tally
from audit.statistics import Figures, busiest, tallies_between, total
from reach_base.messages import Message
from reach_base.times import start_of_day
from registry import channels
from registry.models import Channel, Grant, Person
from registry.roles import Role
from registry.snapshot import GrantEntry, current_snapshot
from routing.calls.recovery.processes import site_url
from routing.monitoring.alert_messages import emails_of
from routing.monitoring.statistics import of_services

EVENT = "report.usage"
NAMED_IN_MESSAGE = 5


@dataclass(frozen=True)
class Usage:
    first_day: date
    last_day: date
    total: Figures
    # Busiest first, by agent and capability.
    pairs: list[tuple[tuple[str, str], Figures]]
    # Most errors first, by capability and service.
    failures: list[tuple[tuple[str, str], Figures]]
    # None in a report on some services only, since a grant may be in use for others.
    unused_grants: list[Grant] | None


def usage(first_day: date, last_day: date, services: list[str] | None, zone: tzinfo = UTC) -> Usage:
    since, until = (start_of_day(day, zone) for day in (first_day, last_day + timedelta(days=1)))
    rows = of_services(tallies_between(since, until), services)
    failing = [item for item in busiest(rows, "capability", "service") if _failures(item[1])]
    failing.sort(key=lambda item: (-item[1].errors, -_failures(item[1])))
    unused = _unused_grants(rows, until) if services is None else None
    return Usage(first_day, last_day, total(rows), busiest(rows, "agent", "capability"), failing, unused)


def weekly_messages(week_end: datetime) -> list[tuple[Channel, Message]]:
    """The week's report for each channel that subscribes. Nothing for a week that ended before the first call."""
    if not Tally.objects.filter(span=Tally.Span.DAY, start__lt=week_end).exists():
        return []
    days = week_end.date() - timedelta(days=7), week_end.date() - timedelta(days=1)
    return [(channel, _message(usage(*days, channel.services or None))) for channel in channels.subscribers(EVENT)]


def send(messages: list[tuple[Channel, Message]]) -> None:
    readers = emails_of(Person.objects.filter(groups__name__in=[Role.ADMIN, Role.AUDITOR]))
    for channel, message in messages:
        for recipient in channels.recipients_of(channel, readers):
            outbox.post(channel.name, EVENT, message, recipient=recipient)


def _failures(figures: Figures) -> int:
    return figures.errors + figures.outcomes[Outcome.DECLINED] + figures.turned_away


def _unused_grants(rows: QuerySet[Tally], until: datetime) -> list[Grant]:
    """The allowing grants that no call needed.

    Statistics name no end users, so a user's grant counts as used when anyone called what it covers.
    """
    snapshot = current_snapshot()
    used: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    accepted = rows.exclude(outcome__in=TURNED_AWAY).values_list("agent", "service", "capability").distinct()
    for agent, service, capability in accepted:
        if capability in snapshot.capabilities:
            for subject in snapshot.agents[agent].subjects if agent in snapshot.agents else ("*",):
                used[subject].add((service, capability))

    def is_used(grant: Grant) -> bool:
        entry, calls = GrantEntry.of(grant), used["*" if grant.is_for_users else grant.subject]
        return any(entry.covers(service, snapshot.capabilities[name]) for service, name in calls)

    allowing = Grant.objects.filter(effect=Grant.Effect.ALLOW, updated_at__lt=until)
    return [grant for grant in allowing if not is_used(grant)]


def _message(report: Usage) -> Message:
    whole, days = report.total, {"first_day": str(report.first_day), "last_day": str(report.last_day)}
    facts = [("Calls", f"{whole.calls:,}"), ("Errors", f"{whole.errors:,}"), ("Turned away", f"{whole.turned_away:,}")]
    facts += [
        ("Busy", f"{agent} called {capability or 'the API'} {figures.calls:,} times")
        for (agent, capability), figures in report.pairs[:NAMED_IN_MESSAGE]
    ]
    facts += [
        ("Failing", f"{capability}: {figures.errors:,} of {figures.attempted:,} calls")
        for (capability, _), figures in report.failures[:NAMED_IN_MESSAGE]
        if figures.errors
    ]
    data = days | {"calls": whole.calls, "outcomes": dict(whole.outcomes)}
    if report.unused_grants is not None:
        facts.append(("Unused grants", str(len(report.unused_grants))))
        data["unused_grants"] = len(report.unused_grants)
    link = f"{site_url()}{reverse('usage')}?{urlencode(days | {'zone': 'UTC'})}"
    title = f"Usage from {report.first_day} to {report.last_day} (UTC)"
    return Message(title, tuple(facts), link, "Open the report", data)
