"""Raising, acknowledging and closing alerts. All of it only uses the database, so a transaction may be run again."""

import logging
from collections.abc import Iterable
from datetime import timedelta
from functools import partial

from django.db import transaction
from django.db.models import Q, QuerySet
from django.dispatch import Signal
from django.utils import timezone

from audit import entries, rows
from audit.models import Alert, Entry
from reach_base import exact_json

logger = logging.getLogger(__name__)

# Sent with `alerts`, in the transaction that raises them.
raised = Signal()

# For how long an acknowledgement holds back the same alert.
QUIET_FOR = {
    Alert.Severity.INFO: timedelta(days=30),
    Alert.Severity.WARNING: timedelta(days=1),
    Alert.Severity.CRITICAL: timedelta(hours=1),
}
# Longer than any of those, so that pruning brings no alert back early.
KEPT_FOR = timedelta(days=90)
# SQLite allows only so many values in one `IN`.
_BATCH = 500


def new_alert(
    kind: str,
    severity: Alert.Severity,
    message: str,
    task_id: str = "",
    *,
    key: str = "",
    service: str = "",
    link: str = "",
) -> Alert:
    """Alerts of one kind are the same if their `key` is, or without one their message and task.

    The owners of `service` see the alert. `link` is a path in the console.
    """
    standing = exact_json.digest([kind, key or [message, task_id]]).hex()
    return Alert(
        kind=kind, severity=severity, message=message, task_id=task_id, service=service, link=link, standing=standing
    )


def raise_alert(kind: str, severity: Alert.Severity, message: str, task_id: str = "", **more: str) -> None:
    """Takes what `new_alert` does. Raises nothing while the same alert is open, or was lately acknowledged."""
    _raise([new_alert(kind, severity, message, task_id, **more)])


@transaction.atomic
def report_conditions(kind: str, found: list[Alert], clears_after: timedelta) -> None:
    """What a check finds now. Alerts of that kind which it has not found for `clears_after` are closed."""
    gone_if_before = timezone.now() - clears_after
    _raise(found)
    close_alerts(Alert.objects.filter(kind=kind, standing__isnull=False, seen_at__lt=gone_if_before))


def close_alerts(alerts: QuerySet[Alert], by: str = "") -> int:
    """For alerts whose cause is gone. If it comes back, that is a new alert."""
    alerts.filter(acknowledged=True).update(standing=None)
    return alerts.filter(closed_at=None).update(closed_at=timezone.now(), closed_by=by, standing=None)


@transaction.atomic
def acknowledge(alerts: QuerySet[Alert], by: str) -> int:
    count = 0
    for alert in alerts.filter(closed_at=None).order_by("pk"):
        still_open = Alert.objects.filter(pk=alert.pk, closed_at=None)
        if still_open.update(closed_at=timezone.now(), closed_by=by, acknowledged=True):
            about = {"subject": f"alert {alert.pk}", "service": alert.service, "task_id": alert.task_id}
            detail = {"alert": alert.kind, "message": alert.message}
            entries.record(Entry.Kind.ALERT, actor=by, status="acknowledged", detail=detail, **about)
            count += 1
    return count


def prune_alerts() -> None:
    Alert.objects.filter(closed_at__lt=timezone.now() - KEPT_FOR).delete()


@transaction.atomic
def _raise(alerts: list[Alert]) -> None:
    now, new = timezone.now(), []
    quiet_is_over = Q(
        *(Q(severity=each, closed_at__lt=now - time) for each, time in QUIET_FOR.items()), _connector=Q.OR
    )
    for start in range(0, len(alerts), _BATCH):
        batch = alerts[start : start + _BATCH]
        for alert in batch:
            alert.raised_at = alert.seen_at = now
        same = Alert.objects.filter(standing__in=[alert.standing for alert in batch])
        same.filter(quiet_is_over).update(standing=None)
        same.update(seen_at=now)
        new += _insert(batch, set(same.values_list("standing", flat=True)))
    if new:
        _announce(new)
    for alert in new:
        transaction.on_commit(partial(logger.warning, "Alert: %s", alert.message))


def _announce(alerts: list[Alert]) -> None:
    """The caller's transaction may be the end of a call, which must commit even if no message can be made."""
    try:
        with transaction.atomic():
            raised.send(Alert, alerts=alerts)
    except Exception:
        logger.exception("An alert (%s) could not be queued for the channels", alerts[0].kind)


def _insert(alerts: Iterable[Alert], standing: set[str | None]) -> list[Alert]:
    """The unique index decides between processes that raise the same alert at once."""
    inserted = [alert.standing for alert in alerts if alert.standing not in standing and rows.insert(alert)]
    return list(Alert.objects.filter(standing__in=inserted).order_by("pk"))
