"""Tells people of a tool that its service has changed. Importing again shows the change, and accepts it."""

from contextlib import suppress

from django.db import Error as DatabaseError
from django.db.models import Exists, OuterRef, QuerySet

from audit.alerts import Condition, close_alerts, raise_alert, standing_alerts
from audit.models import Alert
from audit.statistics.models import Outcome, Tally
from registry.adapters.errors import HeldForReview
from registry.models import Route

KIND = "tool_changed"


def ask_for_review(service: str, capability: str, held: HeldForReview) -> None:
    message = (
        f"{capability} is not called on {service}. {held.message} "
        f"To see the change: `reach import --service {service} --only {capability} --dry-run`."
    )
    # That nothing was sent is known, and must still be stored. The next call raises the alert.
    with suppress(DatabaseError):
        key = f"{service}/{capability}/{held.change}"
        raise_alert(KIND, Alert.Severity.WARNING, message, key=key, service=service, subject=capability)


def close_review(capability: str, by: str) -> None:
    """For after any change to it. If it is still held, its next call says so again."""
    close_alerts(standing_alerts([KIND]).filter(subject=capability), by)


def _no_longer_held(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
    """The tool has left the service, or has worked since, as when the server takes its change back."""
    routed = Route.objects.filter(capability__name=OuterRef("subject"), service__name=OuterRef("service"))
    since = Tally.objects.filter(span=Tally.Span.FIVE_MINUTES, start__gt=OuterRef("seen_at"))
    worked = since.filter(capability=OuterRef("subject"), service=OuterRef("service"), outcome=Outcome.SUCCESS)
    return alerts.filter(~Exists(routed) | Exists(worked))


CHANGED_TOOLS = Condition((KIND,), _no_longer_held)
