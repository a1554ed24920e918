"""The Celery task that runs queued calls, by handing them to the same executor that the gate uses."""

import asyncio
import logging

from celery import shared_task
from django.conf import settings
from django.db import Error as DatabaseError

from reach_base import event_loop
from routing.calls import broker, gate
from routing.calls.execution.claims import claim
from routing.calls.execution.executor import execute
from routing.calls.execution.state import ExecutionState
from routing.calls.transitions import Superseded

logger = logging.getLogger(__name__)

# Celery limits the messages in hand, and one may name several calls.
_running = asyncio.Semaphore(settings.REACH_WORKER_THREADS)


@shared_task(name=broker.EXECUTE_CALL)
def execute_calls(*task_ids: str) -> None:
    async def side_by_side() -> None:
        await asyncio.gather(*map(_claim_and_execute, task_ids))

    event_loop.run(side_by_side())


async def _claim_and_execute(task_id: str) -> None:
    state = ExecutionState(gate.call_for_fallback, from_queue=True)
    try:
        async with _running:
            if start := await claim(task_id, state):
                await start.acommit()
                await execute(start.call, state)
                if start.call.finished:
                    await broker.aannounce_finished(task_id)
    except Superseded:
        pass
    except DatabaseError:
        logger.exception("Call %s could not be claimed; the sweeper will enqueue it again", task_id)
    finally:
        await state.permits.release()
