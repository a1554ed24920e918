"""Sends new alerts to the channels that subscribe to them."""

from collections import defaultdict
from datetime import timedelta

from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.http import urlencode

from audit.alerts import outbox
from audit.models import Alert, Delivery
from reach_base.messages import Message
from registry import channels
from registry.models import Channel, Person
from registry.roles import Role
from routing.calls.models import Call
from routing.calls.recovery.processes import site_url
from routing.monitoring.checks import LOW_TRAFFIC

# Counted for each kind and recipient, so that a storm of one kind cannot hide another.
STORM_MESSAGES = 5
STORM_WINDOW = timedelta(minutes=10)
STORM_EVENT = "alert.storm"
MAX_LISTED = 10
# Spelt out, because the API's threads have routes of their own and cannot look up the console's.
ALERTS_PAGE = "/admin/audit/alert/"


def announce(alerts: list[Alert]) -> None:
    """Queue messages about the alerts. Those of one kind and service share a message."""
    groups: defaultdict[tuple[str, str], list[Alert]] = defaultdict(list)
    for alert in alerts:
        _take_service_from_call(alert)
        groups[alert.kind, alert.service].append(alert)
    for channel in channels.subscribers("alert"):
        for group in groups.values():
            if _wants(channel, group[0]):
                for recipient in _recipients(channel, group[0]):
                    _post(channel.name, recipient, group)


def emails_of(people: QuerySet[Person]) -> list[str]:
    return list(people.filter(is_active=True).exclude(email="").values_list("email", flat=True))


def _take_service_from_call(alert: Alert) -> None:
    if alert.task_id and not alert.service:
        alert.service = Call.objects.filter(pk=alert.task_id).values_list("service", flat=True).first() or ""
        alert.save(update_fields=["service"])


def _wants(channel: Channel, alert: Alert) -> bool:
    rank = Alert.Severity.values.index
    return (
        rank(alert.severity) >= rank(channel.config.get("min_severity", Alert.Severity.INFO))
        and channels.hears_of(channel, [alert.service])
        and not (alert.kind == "delivery_failed" and _is_failing(channel))
    )


def _is_failing(channel: Channel) -> bool:
    tried = Delivery.objects.filter(Q(state=Delivery.State.SUCCESS) | ~Q(error=""), channel=channel.name)
    return bool(tried.order_by("pk").values_list("error", flat=True).last())


def _recipients(channel: Channel, alert: Alert) -> list[str]:
    if channel.type != Channel.Type.EMAIL:
        return channels.recipients_of(channel, [])
    admins = emails_of(Person.objects.filter(groups__name=Role.ADMIN))
    team = Person.objects.filter(groups__team__services__name=alert.service)
    owners = emails_of(team.filter(groups__name=Role.OWNER))
    if alert.kind == LOW_TRAFFIC:
        # Only a tool's owners can say whether it is still wanted, so fixed recipients do not replace them.
        return list(dict.fromkeys([*channels.recipients_of(channel, owners or admins), *owners]))
    return channels.recipients_of(channel, [*admins, *owners])


def _post(channel: str, recipient: str, alerts: list[Alert]) -> None:
    """Queue one message, unless the recipient has lately had too many of its kind. Then say so, once."""
    event = f"alert.{alerts[0].kind}"[: Delivery._meta.get_field("event").max_length]
    lately = Delivery.objects.filter(channel=channel, recipient=recipient, created_at__gt=timezone.now() - STORM_WINDOW)
    if lately.filter(event=event).count() < STORM_MESSAGES:
        outbox.post(channel, event, _message(alerts), recipient=recipient)
    elif not lately.filter(event=STORM_EVENT).exists():
        facts = (("Note", "Alerts are being raised faster than they are sent. The console lists them all."),)
        link = f"{site_url()}{ALERTS_PAGE}?state=open"
        outbox.post(channel, STORM_EVENT, Message("More alerts", facts, link, "Open the alerts"), recipient=recipient)


def _message(alerts: list[Alert]) -> Message:
    first, listed = alerts[0], alerts[:MAX_LISTED]
    facts = [("Alert", alert.message) for alert in listed]
    facts += [("More", str(len(alerts) - len(listed)))] if len(alerts) > len(listed) else []
    facts += [("Service", first.service)] if first.service else []
    several = urlencode({"state": "open", "kind": first.kind, "service": first.service})
    data = {
        "kind": first.kind,
        "severity": first.severity,
        "service": first.service or None,
        "count": len(alerts),
        "alerts": [{"id": alert.pk, "message": alert.message, "task_id": alert.task_id or None} for alert in listed],
    }
    link = site_url() + ALERTS_PAGE + (f"?{several}" if alerts[1:] else f"{first.pk}/change/")
    return Message(f"{first.severity.capitalize()}: {first.title}", tuple(facts), link, "Open in the console", data)
