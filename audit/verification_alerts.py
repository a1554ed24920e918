"""When the alert that the history does not verify stands, and when it clears."""

from django.db.models import QuerySet

from audit import sealing, verification
from audit.alerts import Condition
from audit.models import Alert


def _stored_fault() -> list[Alert]:
    problem = verification.current_state().problem
    return [sealing.fault_alert(problem)] if problem else []


def _verified_since(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
    """Sealing and pruning report faults without storing them, so only a later check of everything disproves one."""
    state = verification.current_state()
    if state.problem or state.all_checked_since is None:
        return alerts.none()
    return alerts.filter(seen_at__lt=state.all_checked_since)


FAULTY_HISTORY = Condition(("failed_verification",), _verified_since, _stored_fault)
