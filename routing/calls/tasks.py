"""The Celery task that runs a queued call, by handing it to the same executor that the gate uses."""

import logging

from celery import shared_task
from django.db import Error as DatabaseError

from reach_base import event_loop
from routing.calls import gate
from routing.calls.broker import EXECUTE_CALL, announce_finished
from routing.calls.execution.claims import claim
from routing.calls.execution.executor import execute
from routing.calls.execution.state import ExecutionState
from routing.calls.transitions import Superseded

logger = logging.getLogger(__name__)


@shared_task(name=EXECUTE_CALL)
def execute_call(task_id: str) -> None:
    event_loop.run(_claim_and_execute(task_id))


async def _claim_and_execute(task_id: str) -> None:
    state = ExecutionState(gate.call_for_fallback, from_queue=True)
    try:
        if start := await event_loop.in_thread(claim, task_id, state):
            await start.acommit()
            await execute(start.call, state)
            if start.call.finished:
                await event_loop.inline_or_thread(announce_finished, task_id)
    except Superseded:
        pass
    except DatabaseError:
        logger.exception("Call %s could not be claimed; the sweeper will enqueue it again", task_id)
    finally:
        await event_loop.inline_or_thread(state.permits.leave)
