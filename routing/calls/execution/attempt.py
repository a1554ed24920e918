"""Makes one attempt through an adapter, holds it to its deadline, and notes what it shows of the service's health."""

import asyncio
import logging
import time
import traceback
from dataclasses import replace
from functools import partial
from typing import Any

from reach_base import phases, reply_limits
from reach_base.deadline import Deadline, OutOfTime, enforced
from reach_base.event_loop import in_thread, inline_or_thread, spawn
from reach_base.http.connection import CONNECT_SECONDS
from reach_base.store.keyring import keyring
from registry.adapters import lists
from registry.adapters.base import Attempt, Login, Reply
from registry.adapters.errors import (
    AdapterError,
    HeldForReview,
    InProgress,
    NoAnswer,
    NotSent,
    Throttled,
    counting_values,
)
from registry.alerts import ask_for_review
from registry.snapshot import CapabilityEntry
from routing.calls import timeline
from routing.calls.errors import LEFT_OUT
from routing.calls.execution import files
from routing.calls.execution.state import ExecutionState
from routing.calls.feeds import Listener, Opened
from routing.calls.models import Call
from routing.calls.recovery.late_outcomes import record_late_outcome
from routing.calls.request import trace_headers
from routing.calls.targets import Target
from routing.files.reading import FileLost
from routing.resilience import replies, timeouts
from routing.resilience.health import monitor_of
from routing.resilience.replies import Outcome
from routing.resilience.slots import Permit

logger = logging.getLogger(__name__)


class ReadTooLate(NoAnswer):
    """The service answered, and the gateway did not get through its reply in time."""

    def __init__(self) -> None:
        super().__init__("its reply was too large to be read in the time that was left", code="timeout")


async def send(call: Call, state: ExecutionState, target: Target, login: Login | None, deadline: Deadline) -> Outcome:
    """Make the attempt, and give its reply or its error with secrets masked. It raises neither."""
    if deadline.passed():
        return NotSent("the time ran out before the request was sent", code="timeout")
    poll = target.route.options["job"].get("poll") if call.polling else None
    attempt = Attempt(
        endpoint=target.route.endpoint if poll is None else poll,
        params=call.request["job"] if call.polling else call.request["params"],
        deadline=deadline,
        read_only=not call.sends_write,
        login=login,
        idempotency_key=call.idempotency_key if call.sends_write and call.idempotent else None,
        trace_headers=trace_headers(call.trace_id, call.task_id),
        caller=keyring.sign("caller", f"{call.agent_id}:{call.user}".encode()),
        input_schema={} if call.polling else target.capability.input_schema,
        open_writer=partial(files.ReplyFile, call, target),
        job_location=call.request["job"]["location"] if call.polling and poll is None else "",
    )
    started, spent = time.monotonic(), dict[str, float]()
    # How fast a message that has already come is handed over says nothing about the service.
    at_hand = state.listener and state.listener.has_message_from(target)
    with phases.recording_into(spent):
        outcome = await _within_deadline(call, state, target, attempt)
    seconds = time.monotonic() - started
    if not at_hand:
        _observe(call, target, outcome, seconds, state.permits.is_probe)
    if isinstance(outcome, HeldForReview):
        await in_thread(ask_for_review, target.service.name, target.capability.name, outcome)
    said = outcome.code if isinstance(outcome, AdapterError) else "success"
    detail = {"service": target.service.name, "outcome": said, **timeline.phase_lengths(dict(spent))}
    timeline.add(call, "poll" if call.polling else "attempt", seconds, **detail)
    return outcome


async def _within_deadline(call: Call, state: ExecutionState, target: Target, attempt: Attempt) -> Outcome:
    """Run the adapter, and abandon it at the deadline if it does not stop by itself.

    An abandoned adapter holds its slot until it does end, and its late outcome is recorded.
    """
    if target.service.adapter.keeps_deadline:
        return await _outcome_of(call, target, attempt, state.listener)

    async def record_when_ended(slot: Permit | None) -> None:
        outcome = await running
        if slot:
            await slot.release()
        await in_thread(record_late_outcome, call, target, outcome)

    running = spawn(_outcome_of(call, target, attempt, state.listener))
    await asyncio.wait([running], timeout=attempt.deadline.remaining())
    if running.done():
        return running.result()
    spawn(record_when_ended(state.permits.hand_over_slot()))
    return NoAnswer("no answer in time", code="timeout")


async def _outcome_of(call: Call, target: Target, attempt: Attempt, listener: Listener | None) -> Outcome:
    adapter = target.service.adapter
    try:
        with enforced(attempt.deadline), counting_values():
            if listener:
                reply = await in_thread(listener.execute, target, attempt)
            else:
                has_files = "files" in call.request and not call.polling
                sent = await in_thread(files.with_contents, call, target, attempt) if has_files else attempt
                reply = await adapter.execute_async(sent)
            await inline_or_thread(reply_limits.admit_built, reply.value)
            return await reply_limits.work_on_reply(_judged_reply, call, target, attempt, reply, bool(listener))
    except OutOfTime:
        return ReadTooLate()
    except FileLost:
        return NoAnswer("a file was removed or altered as it was being sent", code="file_gone", transient=False)
    except AdapterError as error:
        return await reply_limits.work_on_reply(_judged_error, call, target, attempt, error)
    except Exception as error:
        # A driver's exception may quote the request, secret and all, so only its place and type are logged.
        trace = "".join(traceback.format_tb(error.__traceback__))
        logger.error("The adapter of %s failed:\n%s%s", target.service.name, trace, type(error).__name__)
        return NoAnswer("the adapter failed unexpectedly", code="internal_error", transient=False)


def _judged_reply(call: Call, target: Target, attempt: Attempt, reply: Reply, from_feed: bool) -> Outcome:
    if isinstance(reply, Opened):
        return reply
    masked = replace(reply, value=_masked(reply.value, target, attempt), is_content=reply.is_content or from_feed)
    if attempt.read_only and not (masked.more or masked.is_content or target.service.adapter.sets_more):
        masked = replace(masked, more=more) if (more := lists.more_in(reply.value, attempt)) else masked
    return _judged(call, target, attempt, masked.scrubbed_beside(lambda value: _masked(value, target, attempt)))


def _judged_error(call: Call, target: Target, attempt: Attempt, error: AdapterError) -> Outcome:
    error.message, error.content_type = _masked([error.message, error.content_type], target, attempt)
    try:
        with enforced(attempt.deadline):
            error.body = _masked(error.body, target, attempt)
    except OutOfTime:
        error.body = LEFT_OUT
    return _judged(call, target, attempt, error)


def _judged(call: Call, target: Target, attempt: Attempt, outcome: Outcome) -> Outcome:
    sent_before = 0 < call.sending_mark < call.attempts
    try:
        with enforced(attempt.deadline):
            return replies.judge_outcome(outcome, target.route, attempt, polling=call.polling, sent_before=sent_before)
    except OutOfTime:
        return ReadTooLate()


def _masked(value: Any, target: Target, attempt: Attempt) -> Any:
    if attempt.login and target.credential and target.credential.source:
        # However often it has been replaced while this attempt ran.
        target.credential.source.remember(attempt.login)
    return target.service.scrub_recent(value, target.credential)


def _observe(call: Call, target: Target, outcome: Outcome, seconds: float, probe: bool) -> None:
    """Tell the breaker how the attempt went.

    Only the service's own failures count against it, or one caller could open the breaker on everyone.
    """
    capability, failed = target.capability, False
    if isinstance(outcome, AdapterError) and not isinstance(outcome, ReadTooLate):
        if outcome.code == "timeout" and not _had_fair_time(call, capability, outcome, seconds):
            return
        failed = outcome.code == NotSent.code or (outcome.transient and not isinstance(outcome, Throttled | InProgress))
        if not (failed or outcome.may_have_acted or outcome.status):
            return  # It was stopped on our side.
    monitor_of(target.service).observe(seconds, failed, probe)
    if isinstance(outcome, Reply) or outcome.code == "timeout":
        timeouts.note_latency(capability, target.service, seconds)


def _had_fair_time(call: Call, capability: CapabilityEntry, error: AdapterError, seconds: float) -> bool:
    """Say whether a timeout is the service's fault, and not that of a short deadline."""
    if isinstance(error, NotSent) and seconds >= CONNECT_SECONDS:
        return True
    usual_ms = capability.adaptive_timeout["min_ms"] if capability.adaptive_timeout else capability.timeout_ms
    return call.timeout_ms >= capability.timeout_ms and seconds * 1000 >= int(usual_ms) / 2
