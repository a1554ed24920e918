"""Raises and closes alerts. All of it only uses the database, so a transaction may be run again.

An alert *stands* while its cause lasts, whether it is open or acknowledged, and the same one is not raised again.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from audit.alerts.kinds import TOLD_ONCE
from audit.models import Alert
from reach_base import exact_json
from reach_base.store import statements
from reach_base.wiring import not_wired

logger = logging.getLogger(__name__)

# Tells the channels of alerts, in the transaction that raises them. Set in `reach_site.wiring`.
queue_messages: Callable[[list[Alert]], None] = not_wired

# For how long an acknowledgement holds back the same alert.
QUIET_FOR = {
    Alert.Severity.INFO: timedelta(days=30),
    Alert.Severity.WARNING: timedelta(days=1),
    Alert.Severity.CRITICAL: timedelta(hours=1),
}
KEPT_FOR = timedelta(days=90)
# SQLite allows only so many values in one `IN`.
_BATCH = 500
# An alert that was reported this lately may have a cause that a check's earlier query did not see yet.
_JUST_NOW = timedelta(seconds=1)


@dataclass(frozen=True)
class Condition:
    """A state of affairs that alerts stand for. Both functions only read what is stored."""

    kinds: tuple[str, ...]
    # Narrows standing alerts to those whose cause is gone.
    gone: Callable[[QuerySet[Alert]], QuerySet[Alert]]
    # The alerts that should stand now. Left out where the alert is itself the record of what was seen.
    find: Callable[[], list[Alert]] = list


def new_alert(
    kind: str, severity: Alert.Severity, message: str, task_id: str = "", *, key: str = "", **about: str
) -> Alert:
    """Make an alert without storing it.

    Alerts of one kind are the same if their `key` is, or without one their message and task. `about` may give the
    `service`, whose owners see the alert, and the `subject`: see `audit.alerts.kinds`.
    """
    standing = exact_json.digest([kind, key or [message, task_id]]).hex()
    return Alert(kind=kind, severity=severity, message=message, standing=standing, task_id=task_id, **about)


def raise_alert(kind: str, severity: Alert.Severity, message: str, task_id: str = "", **more: str) -> None:
    """Raise the alert that `new_alert` makes of these arguments, unless the same one stands."""
    raise_alerts([new_alert(kind, severity, message, task_id, **more)])


def standing_alerts(kinds: Iterable[str]) -> QuerySet[Alert]:
    return Alert.objects.filter(kind__in=kinds, standing__isnull=False)


def not_among(alerts: QuerySet[Alert], found: Iterable[Alert]) -> QuerySet[Alert]:
    return alerts.exclude(standing__in=[alert.standing for alert in found])


def raise_missing(condition: Condition) -> None:
    """Raise a condition's alerts that do not stand yet. Those are read first, so one that has just cleared stays so."""
    held_back = set(standing_alerts(condition.kinds).exclude(_quiet_is_over()).values_list("standing", flat=True))
    if missing := [alert for alert in condition.find() if alert.standing not in held_back]:
        raise_alerts(missing)


def clear_gone(condition: Condition) -> None:
    """Close a condition's alerts whose cause is gone. It writes nothing if there are none."""
    alerts = standing_alerts(condition.kinds).filter(seen_at__lt=timezone.now() - _JUST_NOW)
    gone = list(condition.gone(alerts).values_list("pk", flat=True))
    for start in range(0, len(gone), _BATCH):
        close_alerts(alerts.filter(pk__in=gone[start : start + _BATCH]))


@transaction.atomic
def report_conditions(kind: str, found: list[Alert], clears_after: timedelta) -> None:
    """Raise what a check of the statistics has found, and close what it has not found for `clears_after`."""
    gone_if_before = timezone.now() - clears_after
    raise_alerts(found)
    close_alerts(standing_alerts([kind]).filter(seen_at__lt=gone_if_before))


@transaction.atomic
def close_alerts(alerts: QuerySet[Alert], by: str = "") -> int:
    """Close alerts whose cause is gone. If it comes back, that is a new alert."""
    alerts.filter(acknowledged=True).update(standing=None)
    return alerts.filter(closed_at=None).update(closed_at=timezone.now(), closed_by=by, standing=None)


def prune_alerts() -> None:
    """Delete alerts that were closed long ago. One that still stands is kept, or it would be raised again."""
    Alert.objects.filter(closed_at__lt=timezone.now() - KEPT_FOR, standing=None).delete()


@transaction.atomic
def raise_alerts(alerts: list[Alert]) -> None:
    """Store and announce the alerts that do not stand yet, and mark the others as seen again."""
    now, new = timezone.now(), []
    for start in range(0, len(alerts), _BATCH):
        batch = alerts[start : start + _BATCH]
        for alert in batch:
            alert.raised_at = alert.seen_at = now
        same = Alert.objects.filter(standing__in=[alert.standing for alert in batch])
        same.filter(_quiet_is_over()).update(standing=None)
        same.update(seen_at=now)
        new += _insert(batch, set(same.values_list("standing", flat=True)))
    if new:
        _announce(new)
    for alert in new:
        transaction.on_commit(partial(logger.warning, "Alert: %s", alert.message))


def _quiet_is_over() -> Q:
    now = timezone.now()
    passed = (Q(severity=severity, closed_at__lt=now - time) for severity, time in QUIET_FOR.items())
    return Q(*passed, _connector=Q.OR) & ~Q(kind__in=TOLD_ONCE)


def _announce(alerts: list[Alert]) -> None:
    """Queue the messages. The caller's transaction may end a call, which must commit even if this fails."""
    try:
        with transaction.atomic():
            queue_messages(alerts)
    except Exception:
        logger.exception("An alert (%s) could not be queued for the channels", alerts[0].kind)


def _insert(alerts: Iterable[Alert], standing: set[str | None]) -> list[Alert]:
    """Insert those that do not stand. The unique index decides between processes that raise the same one at once."""
    inserted = [alert.standing for alert in alerts if alert.standing not in standing and statements.insert(alert)]
    return list(Alert.objects.filter(standing__in=inserted).order_by("pk"))
