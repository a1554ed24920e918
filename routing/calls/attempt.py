"""One attempt through an adapter, held to the call's deadline."""

import logging
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from audit.rows import release_connection
from reach_base.deadline import Deadline, Overrun
from registry.adapters.base import Attempt, Login, Reply
from registry.adapters.errors import AdapterError, NoAnswer, NotSent
from routing.calls.models import Call
from routing.calls.request import trace_headers
from routing.calls.targets import Target

logger = logging.getLogger(__name__)


def send(
    call: Call, target: Target, login: Login | None, deadline: Deadline, if_late: Callable[[Reply | AdapterError], None]
) -> Reply | AdapterError:
    """`if_late` gets the outcome of a driver that was abandoned and then ended after all."""
    if deadline.passed():
        return NotSent("the time ran out before the request was sent", code="timeout")
    attempt = Attempt(
        endpoint=target.route.endpoint,
        params=call.request["params"],
        deadline=deadline,
        read_only=not call.is_write,
        login=login,
        idempotency_key=call.task_id if call.is_write and call.idempotent else None,
        trace_headers=trace_headers(call.trace_id),
    )
    # Held through the service's work, a few slow calls would take the whole pool.
    release_connection()
    if target.service.adapter.keeps_deadline:
        return _execute(target, attempt)
    try:
        return deadline.run(lambda: _execute(target, attempt))
    except Overrun as overrun:
        abandoned: Future[Reply | AdapterError] = overrun.future
        abandoned.add_done_callback(lambda future: if_late(future.result()))
        return NoAnswer(f"no answer within {call.timeout_ms} ms", code="timeout")


def _execute(target: Target, attempt: Attempt) -> Reply | AdapterError:
    try:
        reply = target.service.adapter.execute(attempt)
        return replace(reply, value=_masked(reply.value, target, attempt))
    except AdapterError as error:
        said = [error.message, error.content_type, error.body]
        error.message, error.content_type, error.body = _masked(said, target, attempt)
        return error
    except Exception:
        # A driver's exception may quote the request, secret and all.
        trace = target.service.scrub(_masked(traceback.format_exc(), target, attempt))
        logger.error("The adapter of %s failed:\n%s", target.service.name, trace)
        return NoAnswer("the adapter failed unexpectedly", code="internal_error", transient=False)


def _masked(value: Any, target: Target, attempt: Attempt) -> Any:
    if attempt.login and target.credential and target.credential.source:
        # However often it has been replaced while this attempt ran.
        target.credential.source.remember(attempt.login)
    return target.service.scrub_recent(value, target.credential)
