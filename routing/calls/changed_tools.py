"""Tells people of a tool that its service has changed. Importing again shows the change, and accepts it."""

from contextlib import suppress

from django.conf import settings
from django.db import Error as DatabaseError
from django.urls import reverse

from audit.alerts import raise_alert
from audit.models import Alert
from registry.adapters.errors import HeldForReview
from routing.calls.targets import Target


def ask_for_review(target: Target, held: HeldForReview) -> None:
    service, capability = target.service.name, target.capability.name
    message = (
        f"{capability} is not called on {service}. {held.message} "
        f"To see the change: `reach import --service {service} --only {capability} --dry-run`."
    )
    # An API request has routes of its own, without the console's.
    link = reverse("import", settings.ROOT_URLCONF, query={"service": service})
    # That nothing was sent is known, and must still be stored. The next call raises the alert.
    with suppress(DatabaseError):
        key = f"{service}/{capability}/{held.change}"
        raise_alert("tool_changed", Alert.Severity.WARNING, message, key=key, service=service, link=link)
