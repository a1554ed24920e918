"""How an execution ends: with a result, a stand-in for one, a later retry, or a failure."""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError
from django.utils import timezone

from audit.rows import release_connection
from reach_base.deadline import Deadline, OutOfTime, enforced
from reach_base.timestamps import timestamp
from registry.adapters.errors import AdapterError, BusinessRefusal
from routing.calls import fallbacks, kept_answers, transitions
from routing.calls.failures import APPLIED_ALL_THE_SAME, LEFT_OUT, Failure, service_failure
from routing.calls.models import Call
from routing.calls.paging import page_link
from routing.calls.states import Status
from routing.calls.targets import Stopped, Target
from routing.guard import budgets
from routing.shaping import pages
from routing.shaping.errors import InvalidResult
from routing.shaping.results import Result

# A service's answer exists only in memory until it is stored, so a database that blinks is waited for.
STORE_PAUSES = (0.2, 1.0, 3.0)


class Unstored(DatabaseError):
    """The database is out for longer than a caller should wait. `commit` can be tried again."""

    def __init__(self, commit: Callable[[], None]) -> None:
        self.commit = commit


def succeed(call: Call, result: Result) -> None:
    outcome = {"result": result.value, "meta": meta_of(call, result) | _budget_left(call)}
    store(lambda: transitions.finish(call, Status.SUCCESS, outcome, full_result=result.full))


def meta_of(call: Call, result: Result) -> dict[str, Any]:
    meta = {"retrieved_at": timestamp(timezone.now()), "record_count": result.record_count, **result.meta}
    if result.omitted:
        meta |= {"truncated": True, "omitted": list(result.omitted)}
    if result.full is not None:
        meta["next"] = page_link(call, pages.START)
    return meta


def stop(call: Call, status: Status, failure: Failure) -> None:
    meta = _budget_left(call)
    store(lambda: transitions.fail(call, status, failure, meta=meta))


def shadow(call: Call) -> None:
    if call.sending_mark:
        message = f"{call.capability} was put in shadow between two attempts."
        raise Stopped(Status.FAILED, Failure("capability_changed", message, "", "policy"))
    store(lambda: transitions.finish(call, Status.SHADOWED, {}))


def give_up(call: Call, target: Target, error: AdapterError, retries_left: int, deadline: Deadline) -> None:
    """Every route and retry that the deadline allows has failed."""
    try:
        with enforced(deadline):
            failure = service_failure(error, target.service, target.capability, retries_left)
    except OutOfTime:
        error.body = LEFT_OUT
        failure = service_failure(error, target.service, target.capability, retries_left)
    if isinstance(error, InvalidResult) and call.is_write:
        applied = replace(failure, side_effect="applied", hint=APPLIED_ALL_THE_SAME)
        outcome = {"error": applied.as_json(), "meta": _budget_left(call)}
        store(lambda: transitions.finish(call, Status.FAILED, outcome))
    elif error.transient and call.polling:
        store(lambda: transitions.defer(call, Call.Wait.JOB, max(target.route.job_interval, error.retry_after or 0)))
    elif error.transient and (seconds := _next_delay(call, target)):
        seconds = max(seconds, min(error.retry_after or 0, settings.REACH_QUEUE_SECONDS))
        expires_at = timezone.now() + timedelta(seconds=seconds + settings.REACH_QUEUE_SECONDS)
        later = {"deferrals": call.deferrals + 1, "expires_at": expires_at}
        store(lambda: transitions.defer(call, Call.Wait.RETRY, seconds, **later))
    elif not isinstance(error, BusinessRefusal) and (result := fallbacks.stand_in(call, target, failure, deadline)):
        succeed(call, result)
    else:
        stop(call, Status.FAILED, failure)


def falls_back_on_call(call: Call, target: Target) -> bool:
    return "capability" in fallbacks.fallback_of(call, target)


def store(commit: Callable[[], None]) -> None:
    for pause in STORE_PAUSES:
        try:
            return commit()
        except DatabaseError:
            release_connection()
            time.sleep(pause)
    try:
        return commit()
    except kept_answers.OUTAGES as error:
        raise Unstored(commit) from error


def _next_delay(call: Call, target: Target) -> float:
    """Zero unless nobody is waiting for the call, it is safe to send again, and it has delays left."""
    delays = (target.capability.retry_later_sec or [])[call.deferrals :]
    unattended = call.held or call.request.get("background")
    return float(delays[0]) if delays and unattended and (call.idempotent or not call.sending_mark) else 0


def _budget_left(call: Call) -> dict[str, Any]:
    if (left := call.readable_request.get("budget_ms")) is None or call.started_at is None:
        return {}
    spent = round((timezone.now() - call.started_at).total_seconds() * 1000)
    return {"budget_left_ms": budgets.spend(call.agent_id, call.trace_id, left, spent)}
