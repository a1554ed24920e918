"""What processes tell each other about calls: that one is queued, and that one has finished.

A message carries a call's id and nothing else. A lost one costs only a delay, since the row is the truth.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import redis
from celery import current_app
from django.conf import settings
from kombu.exceptions import OperationalError as BrokerError

from reach_base.event_loop import will_block
from reach_base.store.statements import release_connection
from routing.resilience.shared_state import note_redis_failure, redis_client, redis_is_up

EXECUTE_CALL = "reach.execute_call"
CHANNEL = "reach:finished"
RECONNECT_SECONDS = 1

# Tells this process's waiting requests that a call has finished. Only a server has any, and it sets this as it starts.
notify_waiters: Callable[[str], None] = lambda task_id: None  # noqa: E731
# As many as Celery has connections. Waiting here and not for one of those, a call learns that the broker has failed.
_publishers = threading.Semaphore(10)


def enqueue(task_id: str) -> bool:
    """Ask a worker to run the call. A failure loses nothing: the row stays queued, and the sweeper tries again."""
    will_block()
    release_connection()
    if not redis_is_up():
        return False
    with _publishers:
        try:
            return redis_is_up() and bool(
                current_app.send_task(EXECUTE_CALL, (task_id,), retry=False, ignore_result=True)
            )
        except (BrokerError, redis.RedisError) as error:
            note_redis_failure(error)
            return False


def announce_finished(task_id: str) -> None:
    if not (settings.REACH_CLUSTER and redis_is_up()):
        notify_waiters(task_id)
        return
    try:
        redis_client().publish(CHANNEL, task_id)
    except redis.RedisError as error:
        note_redis_failure(error)


def relay_from_redis() -> None:
    """Runs for the life of a cluster's web process, on a thread of its own."""
    while True:
        with (
            suppress(redis.RedisError),
            redis_client().pubsub(ignore_subscribe_messages=True) as subscription,
        ):
            subscription.subscribe(CHANNEL)
            while True:
                if message := subscription.get_message(timeout=10):
                    notify_waiters(message["data"].decode())
        time.sleep(RECONNECT_SECONDS)
