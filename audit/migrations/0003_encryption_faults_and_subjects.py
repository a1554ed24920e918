"""Encrypts stored text, and adds key rotation, quarter hours, found faults, alerts' subjects and request times."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import migrations, models
from django.db.models import F, Min
from django.utils import timezone

from audit.fields import EncryptedJSONField, EncryptedTextField
from audit.migration_operations import EncryptField, vacuum_after_upgrade
from reach_base import exact_json
from reach_base.ids import time_in

FIVE_MINUTES, QUARTER_HOUR, HOUR, DAY = 300, 900, 3600, 86_400
HOURS_KEPT_FOR = timedelta(days=32)
KEY = ("agent", "capability", "service", "service_id", "outcome", "latency_bucket")
Sums = Counter[tuple[datetime, tuple[Any, ...], str]]
EVENTS = ("late_outcome", "retries_exhausted", "risky_call")
WITHOUT_SUBJECT = ("failed_verification", "restored")
# The subject is a message's first word, or follows one of these openings.
SUBJECT = re.compile(r"(?:Agent |Calls of |Credential |Schedule |Messages to channel (?=(.*?) are not ))?(\S*)")
PERIOD = 256
SUMMARY_HELP = "Parameters, result and error, redacted and shortened."
SPANS = [(300, "Five Minutes"), (900, "Quarter Hour"), (3600, "Hour"), (86400, "Day"), (0, "All Time")]
PARTS = [("ends", "Ends"), ("entries", "Entries"), ("configured_file", "Configured File"), ("given_file", "Given File")]


def add_finer_tallies(apps: Any, schema_editor: Any) -> None:
    """Add the quarter hours, and the hours that were no longer kept, from the coarser counts."""
    tally = apps.get_model("audit", "Tally")
    for day in list(tally.objects.filter(span=DAY).values_list("start", flat=True).distinct()):
        stored = tally.objects.filter(start__gte=day, start__lt=day + timedelta(days=1))
        days, hours, minutes = (_read(stored.filter(span=span)) for span in (DAY, HOUR, FIVE_MINUTES))
        # Noon in UTC has the same date in nearly every zone. If the day's later hours are known, it was before those.
        unknown_hour = min([day + timedelta(hours=12), *(start - timedelta(hours=1) for start, *_ in hours)])
        hours.update(_moved(days - _moved(hours, lambda _: day), lambda _: max(day, unknown_hour)))  # noqa: B023
        quarters = _moved(minutes, lambda start: start.replace(minute=start.minute // 15 * 15))
        quarters.update(hours - _moved(minutes, lambda start: start.replace(minute=0)))
        tally.objects.bulk_create(_rows(tally, QUARTER_HOUR, quarters), batch_size=500)
        if day + timedelta(days=1) > datetime.now(UTC) - HOURS_KEPT_FOR:
            stored.filter(span=HOUR).delete()
            tally.objects.bulk_create(_rows(tally, HOUR, hours), batch_size=500)


def _read(rows: Any) -> Sums:
    """The calls and milliseconds of the rows, keyed by start, kind of call and the name of the column."""
    sums: Sums = Counter()
    for start, *key, calls, total_ms in rows.values_list("start", *KEY, "calls", "total_ms"):
        sums[start, tuple(key), "calls"], sums[start, tuple(key), "total_ms"] = calls, total_ms
    return sums


def _moved(sums: Sums, new_start: Callable[[datetime], datetime]) -> Sums:
    moved: Sums = Counter()
    for (start, key, column), value in sums.items():
        moved[new_start(start), key, column] += value
    return moved


def _rows(tally: Any, span: int, sums: Sums) -> Iterator[Any]:
    for (start, key, column), calls in sums.items():
        if column == "calls":
            names = dict(zip(KEY, key, strict=True))
            yield tally(span=span, start=start, calls=calls, total_ms=sums[start, key, "total_ms"], **names)


def find_faults_again(apps: Any, schema_editor: Any) -> None:
    """Only the first fault used to be kept, as text. A full check names them all."""
    if apps.get_model("audit", "Verification").objects.exclude(problem="").update(completed_at=None):
        checks = apps.get_model("audit", "RequestedCheck").objects
        checks.create(requested_by="the upgrade", requested_at=timezone.now())


def name_subjects(apps: Any, schema_editor: Any) -> None:
    """Have alerts name what they are about instead of a page, so that each can be compared with its cause."""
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


def find_earliest_requests(apps: Any, schema_editor: Any) -> None:
    """Entries stay as they were signed. Until now, a call's time of request is the one in its task id."""
    periods = apps.get_model("audit", "Period").objects
    periods.update(earliest_request=F("earliest"))
    calls = apps.get_model("audit", "Entry").objects.filter(kind="call", task_id__startswith="0")
    for number, task_id in list(calls.values_list(F("id") / PERIOD).annotate(Min("task_id"))):
        if requested := time_in(task_id):
            periods.filter(number=number, earliest__gt=requested).update(earliest_request=requested)


class Migration(migrations.Migration):
    dependencies = [("audit", "0002_tool_searches"), ("registry", "0001_initial"), ("schedules", "0001_initial")]

    operations = [
        EncryptField("entry", "summary", EncryptedJSONField(default=dict, help_text=SUMMARY_HELP)),
        EncryptField("delivery", "error", EncryptedTextField(blank=True, verbose_name="last error")),
        migrations.RunPython(vacuum_after_upgrade),
        migrations.AddField("datakey", "last_position", models.BigIntegerField(null=True)),
        migrations.AddIndex(
            "entry", models.Index(condition=models.Q(erasure_mac__gt=""), fields=["id"], name="entry_erased")
        ),
        migrations.AlterField("tally", "span", models.IntegerField(choices=SPANS)),
        migrations.RunPython(add_finer_tallies),
        migrations.CreateModel(
            name="FoundFault",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("part", models.CharField(choices=PARTS, max_length=20)),
                ("position", models.BigIntegerField(db_index=True)),
                ("text", models.TextField(unique=True)),
                ("entry_id", models.BigIntegerField(null=True)),
                ("seen_at", models.DateTimeField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="RequestedCheck",
            fields=[
                ("id", models.SmallIntegerField(default=1, primary_key=True, serialize=False)),
                ("requested_by", models.TextField()),
                ("requested_at", models.DateTimeField()),
                ("first", models.BigIntegerField(default=1)),
                ("reached", models.BigIntegerField(default=0)),
                ("last", models.BigIntegerField(null=True)),
                ("held_until", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("failure", models.TextField(blank=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddField("verification", "all_checked_since", models.DateTimeField(null=True)),
        migrations.AddField("verification", "round_began_at", models.DateTimeField(null=True)),
        migrations.RunPython(find_faults_again),
        migrations.AddField("alert", "subject", models.TextField(blank=True)),
        migrations.RemoveField("alert", "link"),
        migrations.RunPython(name_subjects),
        migrations.AddField("entry", "accepted_at", models.DateTimeField(blank=True, null=True)),
        migrations.AddField("period", "earliest_request", models.DateTimeField(null=True)),
        migrations.RunPython(find_earliest_requests),
        migrations.AlterField("period", "earliest_request", models.DateTimeField()),
        # The table and the column keep their names.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Lane", "ChannelLease"),
                migrations.AlterModelTable("channellease", "audit_lane"),
                migrations.RenameField("delivery", "sealed_message", "encrypted_message"),
                migrations.AlterField("delivery", "encrypted_message", models.BinaryField(db_column="sealed_message")),
            ]
        ),
    ]
