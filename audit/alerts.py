"""Raising and closing alerts."""

import logging

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from audit.models import Alert

logger = logging.getLogger(__name__)


def raise_alert(kind: str, severity: Alert.Severity, message: str, task_id: str = "") -> None:
    """Does nothing while the same alert is still open."""
    if Alert.objects.filter(kind=kind, message=message, task_id=task_id, closed_at=None).exists():
        return
    Alert.objects.create(kind=kind, severity=severity, message=message, task_id=task_id)
    transaction.on_commit(lambda: logger.warning("Alert: %s", message))


def close_alerts(alerts: QuerySet[Alert], by: str) -> int:
    return alerts.filter(closed_at=None).update(closed_at=timezone.now(), closed_by=by)
