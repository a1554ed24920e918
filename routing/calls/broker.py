"""What processes tell each other about calls: that one is queued, and that one has finished.

A message carries the ids of calls and nothing else. A lost one costs only a delay, since the row is the truth.
"""

import time
from collections.abc import Callable
from contextlib import suppress

import redis
from celery import current_app
from django.conf import settings
from kombu.exceptions import OperationalError as BrokerError

from reach_base.batching import Batcher
from reach_base.event_loop import on_loop
from routing.resilience.shared_state import note_redis_failure, redis_client, redis_is_up

EXECUTE_CALL = "reach.execute_call"
CHANNEL = "reach:finished"
RECONNECT_SECONDS = 1
# A message costs Celery more than a call costs us. With many more in one, a worker would take others' work.
CALLS_A_MESSAGE = 10

# Tells this process's waiting requests that a call has finished. Only a server has any, and it sets this as it starts.
notify_waiters: Callable[[str], None] = lambda task_id: None  # noqa: E731


def enqueue(task_id: str) -> bool:
    """Ask a worker to run the call, and say whether the broker took that. The event loop does not wait to hear.

    A failure loses nothing: the row stays queued, and the sweeper tries again.
    """
    return bool(_enqueuer.ado(task_id) if on_loop() else _enqueuer.do(task_id))


def announce_finished(task_id: str) -> None:
    """Wake the requests that wait for the call, in every server."""
    _announcer.do(task_id) if settings.REACH_CLUSTER else notify_waiters(task_id)


async def aannounce_finished(task_id: str) -> None:
    await _announcer.ado(task_id) if settings.REACH_CLUSTER else notify_waiters(task_id)


def _send_tasks(task_ids: list[str]) -> list[bool]:
    try:
        for start in range(0, len(task_ids), CALLS_A_MESSAGE) if redis_is_up() else ():
            named = task_ids[start : start + CALLS_A_MESSAGE]
            current_app.send_task(EXECUTE_CALL, named, retry=False, ignore_result=True)
    except (BrokerError, redis.RedisError) as error:
        note_redis_failure(error)
    return [redis_is_up()] * len(task_ids)


def _publish_finished(task_ids: list[str]) -> list[None]:
    try:
        if redis_is_up():
            redis_client().publish(CHANNEL, " ".join(task_ids))
    except redis.RedisError as error:
        note_redis_failure(error)
    for task_id in () if redis_is_up() else task_ids:
        notify_waiters(task_id)
    return [None] * len(task_ids)


_enqueuer = Batcher("enqueuer", _send_tasks)
_announcer = Batcher("announcer", _publish_finished)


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
                    for task_id in message["data"].decode().split():
                        notify_waiters(task_id)
        time.sleep(RECONNECT_SECONDS)
