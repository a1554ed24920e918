"""The Celery task that executes every call. The broker carries a call's id and nothing else."""

import logging
import threading

from celery import shared_task
from django.db import Error as DatabaseError
from kombu.exceptions import OperationalError as BrokerError
from redis import RedisError

from audit.rows import release_connection
from registry.snapshot import Snapshot
from routing.calls.claims import claim_from_queue
from routing.calls.execution import execute
from routing.calls.models import Call
from routing.calls.notices import announce_finished
from routing.guard import slots
from routing.guard.seats import Seat
from routing.guard.shared import note_redis_failure, redis_is_up

logger = logging.getLogger(__name__)

# As many as Celery has connections. Waiting here and not for one of those, a call learns that the broker has failed.
_publishers = threading.Semaphore(10)


@shared_task(name="reach.execute_call")
def execute_call(task_id: str, from_gate: tuple[Call, Seat, Snapshot] | None = None) -> None:
    """A web process that runs the task itself passes the call it has just inserted, already claimed."""
    if from_gate:
        execute(*from_gate)
        return
    seat = Seat()
    try:
        if call := claim_from_queue(task_id, seat):
            execute(call, seat)
            if call.finished:
                announce_finished(task_id)
    except DatabaseError:
        logger.exception("Call %s could not be claimed; the sweeper will enqueue it again", task_id)
    finally:
        seat.leave()
        release_connection()


def enqueue(task_id: str) -> bool:
    """A failure loses nothing: the row stays queued, and the sweeper tries again."""
    release_connection()
    if not redis_is_up():
        return False
    with _publishers:
        try:
            return redis_is_up() and bool(execute_call.apply_async((task_id,), retry=False))
        except (BrokerError, RedisError) as error:
            note_redis_failure(error)
            return False


slots.on_free.append(enqueue)
