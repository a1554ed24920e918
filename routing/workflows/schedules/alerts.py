"""What operators are told about a schedule. Each alert closes by itself when its cause is gone."""

from audit.admin.display import page_url
from audit.alerts import close_alerts, new_alert, raise_alert
from audit.models import Alert
from routing.workflows.schedules.models import Schedule

FAILING, MISSED, CONDITION = "schedule_failing", "schedule_missed", "schedule_condition"
# Someone chose these, so they say nothing about the schedule's health.
_DELIBERATE = ("paused", "cancelled", "key_revoked")


def alert(schedule: Schedule, kind: str, what: str) -> None:
    link = page_url(schedule, "change", schedule.pk)
    raise_alert(kind, Alert.Severity.WARNING, f"Schedule {schedule} {what}.", key=str(schedule.pk), link=link)


def clear(schedule: Schedule, *kinds: str) -> None:
    standing = [new_alert(kind, Alert.Severity.WARNING, "", key=str(schedule.pk)).standing for kind in kinds]
    close_alerts(Alert.objects.filter(standing__in=standing))


def count_outcome(schedule: Schedule, code: str) -> None:
    """`code` is blank for a run that went well."""
    if code in _DELIBERATE:
        return
    schedule.failures = schedule.failures + 1 if code else 0
    schedule.save(update_fields=["failures"])
    if not code:
        clear(schedule, FAILING, MISSED)
    elif schedule.failures >= schedule.alert_after:
        how_often = f" {schedule.failures} times in a row, most recently" if schedule.failures > 1 else ""
        alert(schedule, FAILING, f"has failed{how_often} with {code}")
