"""One attempt through an adapter, held to the call's deadline."""

import logging
import traceback
from collections.abc import Callable
from concurrent.futures import Future

from audit.rows import release_connection
from reach_base.deadline import Deadline, Overrun
from registry.adapters.base import Attempt, Reply
from registry.adapters.errors import AdapterError, NoAnswer, NotSent
from routing.calls.models import Call
from routing.calls.request import trace_headers
from routing.calls.targets import Target

logger = logging.getLogger(__name__)


def send(
    call: Call, target: Target, deadline: Deadline, if_late: Callable[[Reply | AdapterError], None]
) -> Reply | AdapterError:
    """`if_late` gets the outcome of a driver that was abandoned and then ended after all."""
    if deadline.passed():
        return NotSent("the time ran out before the request was sent", code="timeout")
    attempt = Attempt(
        endpoint=target.route.endpoint,
        params=call.request["params"],
        deadline=deadline,
        read_only=not call.is_write,
        login=target.credential.login if target.credential else None,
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
        return target.service.adapter.execute(attempt)
    except AdapterError as error:
        return error
    except Exception:
        # A driver's exception may quote the request, secret and all.
        logger.error("The adapter of %s failed:\n%s", target.service.name, target.service.scrub(traceback.format_exc()))
        return NoAnswer("the adapter failed unexpectedly", code="internal_error", transient=False)
