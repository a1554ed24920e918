"""What operators are told about a schedule. Each alert closes by itself when its cause is gone."""

from datetime import timedelta

from django.db.models import F, Q, QuerySet
from django.utils import timezone

from audit.alerts import Condition, close_alerts, new_alert, raise_alerts, standing_alerts
from audit.models import Alert
from routing.workflows.schedules.models import Schedule

FAILING, MISSED, CONDITION = "schedule_failing", "schedule_missed", "schedule_condition"
# Someone chose these, so they say nothing about the schedule's health.
_DELIBERATE = ("paused", "cancelled", "key_revoked")
# An unexpected error is not counted as a failure, but is reported again at every tick while it lasts.
_ERROR_OVER_AFTER = timedelta(seconds=10)


def alert(schedule: Schedule, kind: str, what: str) -> None:
    """Raise an alert about the schedule. `what` completes the sentence that begins with its name."""
    if kind == MISSED:
        # This is another run than the one that someone may have acknowledged.
        clear(schedule, MISSED)
    raise_alerts([_alert(schedule, kind, what)])


def clear(schedule: Schedule, *kinds: str) -> None:
    close_alerts(standing_alerts(kinds).filter(subject=str(schedule.pk)))


def count_outcome(schedule: Schedule, code: str) -> None:
    """Count the failures in a row, and raise or clear the alert about them. `code` is blank for a success."""
    if code in _DELIBERATE:
        return
    schedule.failures = schedule.failures + 1 if code else 0
    schedule.save(update_fields=["failures"])
    if not code:
        clear(schedule, FAILING, MISSED)
    elif schedule.failures >= schedule.alert_after:
        how_often = f" {schedule.failures} times in a row, most recently" if schedule.failures > 1 else ""
        alert(schedule, FAILING, f"has failed{how_often} with {code}")


def _alert(schedule: Schedule, kind: str, what: str) -> Alert:
    pk = str(schedule.pk)
    return new_alert(kind, Alert.Severity.WARNING, f"Schedule {schedule} {what}.", key=pk, subject=pk)


def _failing() -> QuerySet[Schedule]:
    return Schedule.objects.filter(enabled=True, failures__gte=F("alert_after"))


def _find_failing() -> list[Alert]:
    return [_alert(each, FAILING, f"has failed in its last {each.failures} run(s)") for each in _failing()]


def _trouble_is_over(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
    def about(schedules: QuerySet[Schedule]) -> Q:
        return Q(subject__in=[str(pk) for pk in schedules.values_list("pk", flat=True)])

    recovered = Q(kind=FAILING, seen_at__lt=timezone.now() - _ERROR_OVER_AFTER) & ~about(_failing())
    return alerts.filter(recovered | ~about(Schedule.objects.filter(enabled=True)))


TROUBLED_SCHEDULES = Condition((FAILING, MISSED, CONDITION), _trouble_is_over, _find_failing)
