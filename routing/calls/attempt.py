"""One attempt through an adapter, held to its deadline, and what the guard learns from it."""

import logging
import time
import traceback
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import replace
from typing import Any

from audit.keyring import keyring
from audit.rows import release_connection
from reach_base import phases, reply_limits
from reach_base.deadline import Deadline, OutOfTime, Overrun, enforced
from reach_base.http.connection import CONNECT_SECONDS
from registry.adapters.base import Attempt, Login, Reply
from registry.adapters.errors import AdapterError, HeldForReview, InProgress, NoAnswer, NotSent, Throttled
from registry.adapters.http.content import counting_values
from registry.changed_tools import ask_for_review
from registry.compiled import CapabilityEntry
from routing.calls import timeline
from routing.calls.failures import LEFT_OUT
from routing.calls.late_outcomes import record_late_outcome
from routing.calls.listeners import Opened
from routing.calls.models import Call
from routing.calls.request import trace_headers
from routing.calls.targets import Target
from routing.guard import replies, timeouts
from routing.guard.monitors import monitor_of
from routing.guard.replies import Outcome
from routing.guard.seats import Seat
from routing.guard.slots import Place

logger = logging.getLogger(__name__)


class ReadTooLate(NoAnswer):
    """The service answered, and the gateway did not get through its reply in time."""

    def __init__(self) -> None:
        super().__init__("its reply was too large to be read in the time that was left", code="timeout")


def send(call: Call, target: Target, login: Login | None, deadline: Deadline, seat: Seat) -> Outcome:
    if deadline.passed():
        return NotSent("the time ran out before the request was sent", code="timeout")
    attempt = Attempt(
        endpoint=target.route.options["job"]["poll"] if call.polling else target.route.endpoint,
        params=call.request["job" if call.polling else "params"],
        deadline=deadline,
        read_only=not call.sends_write,
        login=login,
        idempotency_key=call.idempotency_key if call.sends_write and call.idempotent else None,
        trace_headers=trace_headers(call.trace_id, call.task_id),
        caller=keyring.sign("caller", f"{call.agent_id}:{call.user}".encode()),
    )
    # Held through the service's work, a few slow calls would take the whole pool.
    release_connection()
    started, spent = time.monotonic(), dict[str, float]()
    # How fast a message that has already come is handed over says nothing about the service.
    at_hand = call.listener and call.listener.has_message_from(target)
    outcome = _judged(call, target, attempt, _within_deadline(call, target, attempt, seat, spent))
    seconds = time.monotonic() - started
    if not at_hand:
        _observe(call, target, outcome, seconds, seat.is_trial)
    if isinstance(outcome, HeldForReview):
        ask_for_review(target.service.name, target.capability.name, outcome)
    said = outcome.code if isinstance(outcome, AdapterError) else "success"
    detail = {"service": target.service.name, "outcome": said, **timeline.phase_lengths(dict(spent))}
    timeline.add(call, "poll" if call.polling else "attempt", seconds, **detail)
    return outcome


def _judged(call: Call, target: Target, attempt: Attempt, outcome: Outcome) -> Outcome:
    if isinstance(outcome, Opened):
        return outcome
    if call.listener and isinstance(outcome, Reply):
        outcome = replace(outcome, is_content=True)
    sent_before = 0 < call.sending_mark < call.attempts
    try:
        with enforced(attempt.deadline):
            return replies.judged(outcome, target.route, attempt, polling=call.polling, sent_before=sent_before)
    except OutOfTime:
        return ReadTooLate()


def _within_deadline(call: Call, target: Target, attempt: Attempt, seat: Seat, spent: dict[str, float]) -> Outcome:
    if target.service.adapter.keeps_deadline:
        return _execute(call, target, attempt, spent)

    def ended_after_all(future: Future[Outcome], slot: Place | None) -> None:
        if slot:
            slot.leave()
        record_late_outcome(call, target, _judged(call, target, attempt, future.result()))

    context = copy_context()  # It holds the call's share of the memory for replies.
    try:
        return attempt.deadline.run(lambda: context.run(_execute, call, target, attempt, spent))
    except Overrun as overrun:
        slot = seat.hand_over_slot()
        overrun.future.add_done_callback(lambda future: ended_after_all(future, slot))
        return NoAnswer("no answer in time", code="timeout")


def _execute(call: Call, target: Target, attempt: Attempt, spent: dict[str, float]) -> Outcome:
    try:
        with phases.recording_into(spent), enforced(attempt.deadline), counting_values():
            reply = call.listener.execute(target, attempt) if call.listener else target.service.adapter.execute(attempt)
            reply_limits.admit_built(reply.value)
            return replace(reply, value=_masked(reply.value, target, attempt))
    except OutOfTime:
        return ReadTooLate()
    except AdapterError as error:
        error.message, error.content_type = _masked([error.message, error.content_type], target, attempt)
        try:
            with enforced(attempt.deadline):
                error.body = _masked(error.body, target, attempt)
        except OutOfTime:
            error.body = LEFT_OUT
        return error
    except Exception as error:
        # A driver's exception may quote the request, secret and all, so only its place and type are logged.
        trace = "".join(traceback.format_tb(error.__traceback__))
        logger.error("The adapter of %s failed:\n%s%s", target.service.name, trace, type(error).__name__)
        return NoAnswer("the adapter failed unexpectedly", code="internal_error", transient=False)


def _masked(value: Any, target: Target, attempt: Attempt) -> Any:
    if attempt.login and target.credential and target.credential.source:
        # However often it has been replaced while this attempt ran.
        target.credential.source.remember(attempt.login)
    return target.service.scrub_recent(value, target.credential)


def _observe(call: Call, target: Target, outcome: Outcome, seconds: float, trial: bool) -> None:
    """Only the service's own failures count against it, or one caller could open the breaker on everyone."""
    capability, failed = target.capability, False
    if isinstance(outcome, AdapterError) and not isinstance(outcome, ReadTooLate):
        if outcome.code == "timeout" and not _had_fair_time(call, capability, outcome, seconds):
            return
        failed = outcome.code == NotSent.code or (outcome.transient and not isinstance(outcome, Throttled | InProgress))
        if not (failed or outcome.may_have_acted or outcome.status):
            return  # It was stopped on our side.
    monitor_of(target.service).observe(seconds, failed, trial)
    if isinstance(outcome, Reply) or outcome.code == "timeout":
        timeouts.note_latency(capability, target.service, seconds)


def _had_fair_time(call: Call, capability: CapabilityEntry, error: AdapterError, seconds: float) -> bool:
    if isinstance(error, NotSent) and seconds >= CONNECT_SECONDS:
        return True
    usual_ms = capability.adaptive_timeout["min_ms"] if capability.adaptive_timeout else capability.timeout_ms
    return call.timeout_ms >= capability.timeout_ms and seconds * 1000 >= int(usual_ms) / 2
