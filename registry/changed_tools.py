"""Tells people of a tool that its service has changed. Importing again shows the change, and accepts it."""

from contextlib import suppress

from django.conf import settings
from django.db import Error as DatabaseError
from django.urls import reverse

from audit.alerts import close_alerts, raise_alert
from audit.models import Alert
from registry.adapters.errors import HeldForReview

KIND = "tool_changed"


def ask_for_review(service: str, capability: str, held: HeldForReview) -> None:
    message = (
        f"{_opening(capability)} {service}. {held.message} "
        f"To see the change: `reach import --service {service} --only {capability} --dry-run`."
    )
    # An API request has routes of its own, without the console's.
    link = reverse("import", settings.ROOT_URLCONF, query={"service": service})
    # That nothing was sent is known, and must still be stored. The next call raises the alert.
    with suppress(DatabaseError):
        key = f"{service}/{capability}/{held.change}"
        raise_alert(KIND, Alert.Severity.WARNING, message, key=key, service=service, link=link)


def close_review(capability: str, by: str) -> None:
    """For after any change to it. If it is still held, its next call says so again."""
    close_alerts(Alert.objects.filter(kind=KIND, standing__isnull=False, message__startswith=_opening(capability)), by)


def _opening(capability: str) -> str:
    return f"{capability} is not called on"
