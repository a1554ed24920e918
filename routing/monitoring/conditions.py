"""Raises and clears the alerts that follow from what is stored.

Every server and worker does this, and none remembers anything, so it does not matter which of them dies or restarts.
"""

import logging
from collections.abc import Callable, Iterable

from django.db import Error as DatabaseError
from django.db.models import QuerySet

from approvals.queue import UNREACHABLE_QUORUM
from audit.alerts import Condition, clear_gone, raise_missing
from audit.alerts.delivery import failing_channels
from audit.history.verification import FAULTY_HISTORY
from audit.models import Alert
from registry import callbacks
from registry.alerts import CHANGED_TOOLS, EXPIRY, NO_TOKEN, UNMATCHED_MASKS
from registry.models import Pause
from routing.calls.alerts import UNRESOLVED_CALLS
from routing.monitoring.checks import FAILING_TOOLS, IDLE_TOOLS
from routing.resilience.health import OPEN_BREAKERS
from routing.workflows.schedules.alerts import TROUBLED_SCHEDULES

logger = logging.getLogger(__name__)

# Someone who has just mended the cause is watching. While no alert stands, a round is one query.
CLEAR_SECONDS = 2
# Most alerts are raised together with their cause. This finds the rest, such as a date that has passed.
RAISE_SECONDS = 30


def _writes_resumed(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
    return alerts.none() if Pause.objects.filter(scope=Pause.Scope.WRITES).exists() else alerts


CONDITIONS = (
    UNRESOLVED_CALLS,
    OPEN_BREAKERS,
    UNREACHABLE_QUORUM,
    FAULTY_HISTORY,
    EXPIRY,
    NO_TOKEN,
    CHANGED_TOOLS,
    UNMATCHED_MASKS,
    IDLE_TOOLS,
    FAILING_TOOLS,
    TROUBLED_SCHEDULES,
    failing_channels(callbacks.is_in_use),
    Condition(("restored",), _writes_resumed),
)


def clear_alerts() -> None:
    standing = set(Alert.objects.filter(standing__isnull=False).values_list("kind", flat=True).distinct())
    _for_each(clear_gone, (condition for condition in CONDITIONS if standing.intersection(condition.kinds)))


def raise_missing_alerts() -> None:
    _for_each(raise_missing, CONDITIONS)


def _for_each(step: Callable[[Condition], None], conditions: Iterable[Condition]) -> None:
    """Apply the step to each condition. A fault in one must not hold up the others."""
    for condition in conditions:
        try:
            step(condition)
        except DatabaseError:
            raise
        except Exception:
            logger.exception("The alerts of kind %s could not be checked", condition.kinds[0])
