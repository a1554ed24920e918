"""Keeps a service's answer that could not end its call.

If the database fails, the answer stays in memory until it can be stored. If the call was settled first, the answer
does not change it: it is recorded, and a person is told.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from django.db import InterfaceError, OperationalError, transaction

from audit.alerts import raise_alerts
from audit.history import entries
from audit.models import Alert, Entry
from reach_base.store import statements
from reach_base.store.disk_space import is_disk_full
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError
from routing.calls import history
from routing.calls.alerts import call_alert
from routing.calls.broker import announce_finished
from routing.calls.errors import service_failure
from routing.calls.models import Call
from routing.calls.states import Status
from routing.calls.targets import Target
from routing.calls.transitions import Superseded
from routing.results.fields import InvalidResult
from routing.results.shaping import shape

logger = logging.getLogger(__name__)

# What may pass, such as a restart or a full disk.
OUTAGES = (OperationalError, InterfaceError)


class _Kept(NamedTuple):
    task_id: str
    needs_room: bool


# No call starts while nothing can be stored, so these are the few that were in flight.
_kept: dict[Callable[[], None], _Kept] = {}


def keep(task_id: str, store: Callable[[], None], error: Exception) -> None:
    _kept[store] = _Kept(task_id, is_disk_full(error))
    logger.error("The answer to call %s cannot be stored, and is kept in memory until it can", task_id)


def kept_task_ids() -> set[str]:
    return {kept.task_id for kept in _kept.copy().values()}


def waiting_for_room() -> bool:
    """Whether an answer is kept because the disk is full. No call may start then.

    A call's row can still fit in its table's free space when its outcome would not, and a crash would lose them all.
    """
    return bool(_kept) and any(kept.needs_room for kept in _kept.copy().values())


def store_kept_answers() -> None:
    """Try again to store the outcomes that are kept in memory."""
    for store, (task_id, _) in _kept.copy().items():
        try:
            store()
        except OUTAGES:
            raise
        except Exception:
            logger.exception("The answer to call %s could not be stored; the sweeper will settle it", task_id)
        _kept.pop(store, None)


def warn_of_lost_answers() -> None:
    for task_id in sorted(kept_task_ids()):
        logger.error("The answer to call %s is lost with this process; the sweeper will settle it", task_id)


def keep_outcome(
    call: Call, target: Target, outcome: Reply | AdapterError, commit: Callable[[], None], error: Exception
) -> None:
    """Keep an outcome that the database would not take. It is late only if the call is settled before it does."""

    def store() -> None:
        try:
            commit()
        except Superseded:
            _record(call, target, outcome)
        announce_finished(call.task_id)

    keep(call.task_id, store, error)


def record_late_outcome(call: Call, target: Target, outcome: Reply | AdapterError) -> None:
    """Record an outcome that came after its call was settled. For a write, raise an alert."""
    try:
        _record(call, target, outcome)
    except OUTAGES as error:
        keep(call.task_id, partial(_record, call, target, outcome), error)


def _record(call: Call, target: Target, outcome: Reply | AdapterError) -> None:
    parts: dict[str, Any]
    if isinstance(outcome, Reply):
        status, parts = Status.SUCCESS, {}
        with suppress(InvalidResult):
            parts = {"result": shape(outcome, target.service, target.capability).value}
    else:
        status = Status.UNKNOWN if call.is_write and outcome.may_have_acted else Status.FAILED
        parts = {"error": service_failure(outcome, target.service, target.capability, 0).as_json()}
    try:
        # A commit may go through although its connection breaks, and its repeat then finds the call changed.
        if Call.objects.filter(pk=call.pk, revision=call.revision + 1, status=Status.SUCCESS).exists():
            return
        with transaction.atomic():
            entries.insert(history.call_entry(Entry.Kind.LATE_OUTCOME, call, status.value, parts))
            # A read that was cancelled or run again has changed nothing, and needs nobody's attention.
            if call.sends_write:
                message = f"{call} got a late answer from {target.service.name}: {status.value}."
                raise_alerts([call_alert("late_outcome", Alert.Severity.CRITICAL, message, call)])
    finally:
        statements.release_connection()
