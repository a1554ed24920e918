"""How an execution ends: with a result, a job to ask after, a stand-in, a later retry, or a failure."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError
from django.utils import timezone

from reach_base.deadline import Deadline, OutOfTime, enforced, paced
from reach_base.event_loop import in_thread, inline_or_thread
from reach_base.reply_limits import work_on_reply
from reach_base.times import timestamp
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError, BusinessRefusal
from registry.alerts import note_masks
from registry.snapshot import RouteEntry
from routing.calls.cursors import Cursor
from routing.calls.errors import APPLIED_ALL_THE_SAME, LEFT_OUT, Failure, service_failure
from routing.calls.execution import fallbacks, files
from routing.calls.execution.state import ExecutionState
from routing.calls.feeds import Opened
from routing.calls.links import link_digest
from routing.calls.models import Call
from routing.calls.recovery import late_outcomes
from routing.calls.selections import with_own_selection
from routing.calls.states import Status
from routing.calls.targets import Stopped, Target
from routing.calls.transitions import Transition
from routing.resilience import budgets, replies
from routing.results import pages
from routing.results.fields import InvalidResult
from routing.results.shaping import Result, shape

# A service's answer exists only in memory until it is stored, so a database that blinks is waited for.
STORE_PAUSES = (0.2, 1.0, 3.0)
DEFAULT_JOB_SECONDS = 3600


class Unstored(DatabaseError):
    """The database is out for longer than a caller should wait. The transition can be tried again."""

    def __init__(self, transition: Transition, error: Exception) -> None:
        self.transition, self.error = transition, error


async def settle(call: Call, target: Target, reply: Reply, deadline: Deadline) -> AdapterError | None:
    """End the call with this reply, or queue it to ask after its job. Gives the error if the reply allows neither."""
    if isinstance(reply, Opened):
        await _succeed(call, Result(), deadline)
        return None
    if "job" in target.route.options:
        followed = await work_on_reply(_follow_job, call, target.route, reply)
        if isinstance(followed, Transition):
            await store(followed)
            return None
        if isinstance(followed, AdapterError):
            return followed
    try:
        reply = await work_on_reply(files.without_contents, call, target, reply)
        result = await work_on_reply(shape, reply, target.service, target.capability, deadline)
    except InvalidResult as error:
        return error
    if reply.original:
        result = await in_thread(files.with_original, call, target, reply.original, result)
    await _succeed(call, result, deadline, reply.links)
    if result.masks_found and not target.capability.links_of:
        await inline_or_thread(note_masks, target.capability, target.service.name, result.masks_found)
    return None


def meta_of(call: Call, result: Result) -> dict[str, Any]:
    meta = {"retrieved_at": timestamp(timezone.now()), "record_count": result.record_count, **result.meta}
    if result.omitted:
        meta |= {"truncated": True, "omitted": list(result.omitted)}
    if result.full is not None:
        meta["next"] = Cursor(pages.START).link(call)
    return meta


async def stop(call: Call, status: Status, failure: Failure) -> None:
    await store(await inline_or_thread(Transition.fail, call, status, failure, "", await _spend_budget(call)))


async def shadow(call: Call) -> None:
    if call.sending_mark:
        message = f"{call.capability} was put in shadow between two attempts."
        raise Stopped(Status.FAILED, Failure("capability_changed", message, "", "policy"))
    await _finish(call, Status.SHADOWED, {})


async def give_up(
    call: Call, state: ExecutionState, target: Target, error: AdapterError, retries_left: int, deadline: Deadline
) -> None:
    """End or defer a call after every route and retry that the deadline allows has failed."""
    failure = await work_on_reply(_failure_of, error, target, retries_left, deadline)
    if isinstance(error, InvalidResult) and call.is_write:
        applied = replace(failure, side_effect="applied", hint=APPLIED_ALL_THE_SAME)
        await _finish(call, Status.FAILED, {"error": applied.as_json(), "meta": await _spend_budget(call)})
    elif error.transient and call.polling:
        await store(Transition.defer(call, Call.Wait.JOB, max(target.route.job_interval, error.retry_after or 0)))
    elif error.transient and (seconds := _next_delay(call, target)):
        seconds = max(seconds, min(error.retry_after or 0, settings.REACH_QUEUE_SECONDS))
        expires_at = timezone.now() + timedelta(seconds=seconds + settings.REACH_QUEUE_SECONDS)
        await store(
            Transition.defer(call, Call.Wait.RETRY, seconds, deferrals=call.deferrals + 1, expires_at=expires_at)
        )
    elif not isinstance(error, BusinessRefusal) and (
        result := await fallbacks.stand_in(call, state, target, failure, deadline)
    ):
        await _succeed(call, result, deadline)
    else:
        await stop(call, Status.FAILED, failure)


async def store(transition: Transition) -> None:
    """Commit it, trying again for a few seconds if the database fails. Raises `Unstored` after that."""
    for pause in STORE_PAUSES:
        try:
            return await transition.acommit()
        except DatabaseError:
            await asyncio.sleep(pause)
    try:
        return await transition.acommit()
    except late_outcomes.OUTAGES as error:
        raise Unstored(transition, error) from error


async def _succeed(call: Call, result: Result, deadline: Deadline, links: Sequence[str] = ()) -> None:
    meta = meta_of(call, result) | await _spend_budget(call)
    outcome = {"result": result.value, "meta": meta}
    if "select" in call.request:
        outcome = await work_on_reply(with_own_selection, call, outcome, result.whole, deadline)
    if links:
        outcome["links"] = await work_on_reply(lambda: [link_digest(uri) for uri in paced(links)])
    await _finish(call, Status.SUCCESS, outcome, result.full)


async def _finish(call: Call, status: Status, outcome: dict[str, Any], full_result: Any = None) -> None:
    await store(await work_on_reply(Transition.finish, call, status, outcome, "", full_result))


def _failure_of(error: AdapterError, target: Target, retries_left: int, deadline: Deadline) -> Failure:
    try:
        with enforced(deadline):
            return service_failure(error, target.service, target.capability, retries_left)
    except OutOfTime:
        error.body = LEFT_OUT
        return service_failure(error, target.service, target.capability, retries_left)


def _follow_job(call: Call, route: RouteEntry, reply: Reply) -> Reply | AdapterError | Transition:
    """Give the job's outcome, or the transition that queues the call until its next poll."""
    job, changes = route.options["job"], {}
    # A service that names a location when it takes its time may also answer at once, and name none.
    may_have_ended = job.get("may_end_at_once") or not ("poll" in job or reply.job_location)
    if (call.polling or may_have_ended) and (
        outcome := replies.job_outcome(route, reply, call.request["params"], is_write=call.is_write)
    ):
        return outcome
    if not call.polling:
        if isinstance(params := replies.job_params(route, reply), AdapterError):
            return params
        call.request["job"] = params
        expires_at = timezone.now() + timedelta(seconds=int(job.get("timeout_sec", DEFAULT_JOB_SECONDS)))
        changes = {"encrypted_request": call.encrypt("request", call.request), "expires_at": expires_at}
    return Transition.defer(call, Call.Wait.JOB, route.job_interval, **changes)


def _next_delay(call: Call, target: Target) -> float:
    """Give the seconds until a later retry, or zero.

    There is one only if nobody waits for the call, it is safe to send again, and it has delays left.
    """
    delays = (target.capability.retry_later_sec or [])[call.deferrals :]
    unattended = call.held or call.request.get("background")
    return float(delays[0]) if delays and unattended and (call.idempotent or not call.sending_mark) else 0


async def _spend_budget(call: Call) -> dict[str, Any]:
    """Charge the call's time to its trace's budget, if that has one, and give what is left, for `meta`."""
    if (left := call.readable_request.get("budget_ms")) is None or call.started_at is None:
        return {}
    spent = round((timezone.now() - call.started_at).total_seconds() * 1000)
    return {"budget_left_ms": await inline_or_thread(budgets.spend, call.agent_id, call.trace_id, left, spent)}
