"""Alerts name what they are about instead of a page, so that each can be compared with its cause."""

import re
from typing import Any

from django.db import migrations, models
from django.utils import timezone

from reach_base import exact_json

EVENTS = ("late_outcome", "retries_exhausted", "risky_call")
WITHOUT_SUBJECT = ("failed_verification", "restored")
# The subject is a message's first word, or follows one of these openings.
SUBJECT = re.compile(r"(?:Agent |Calls of |Credential |Schedule |Messages to channel (?=(.*?) are not ))?(\S*)")


def name_subjects(apps: Any, schema_editor: Any) -> None:
    alerts = apps.get_model("audit", "Alert").objects
    for pk in list(alerts.order_by("-pk").values_list("pk", flat=True)):
        alert = alerts.get(pk=pk)
        alert.subject = _subject(apps, alert)
        key = _new_key(apps, alert)
        if alert.kind in EVENTS and alert.acknowledged:
            alert.standing = None
        elif alert.standing and key:
            alert.standing = exact_json.digest([alert.kind, key]).hex()
            # A later alert about the same thing takes its place.
            if alerts.filter(standing=alert.standing).exclude(pk=pk).exists():
                alert.standing, alert.closed_at = None, alert.closed_at or timezone.now()
        alert.save()


def _subject(apps: Any, alert: Any) -> str:
    if alert.kind in WITHOUT_SUBJECT:
        return ""
    channel, word = SUBJECT.findall(alert.message)[0]
    if alert.kind.startswith("schedule_"):
        schedule = apps.get_model("schedules", "Schedule").objects.filter(name=word).first()
        return str(schedule.pk) if schedule else ""
    return str(channel or word)


def _new_key(apps: Any, alert: Any) -> str:
    """For the kinds that were told apart by their message. Gives a token's alert its service too."""
    if alert.kind == "quorum_unreachable":
        return f"{alert.service}/{alert.subject}"
    if alert.kind == "delivery_failed":
        return str(alert.subject)
    if alert.kind in ("credential_revoked", "credential_refused"):
        failed = apps.get_model("registry", "StoredToken").objects.filter(credential__name=alert.subject)
        if token := failed.exclude(error="").order_by("stored_at").last():
            alert.service = token.credential.service.name
            return str(token.fingerprint)
    return ""


class Migration(migrations.Migration):
    dependencies = [("audit", "0006_found_faults"), ("registry", "0001_initial"), ("schedules", "0001_initial")]

    operations = [
        migrations.AddField(model_name="alert", name="subject", field=models.TextField(blank=True)),
        migrations.RemoveField(model_name="alert", name="link"),
        migrations.RunPython(name_subjects),
    ]
