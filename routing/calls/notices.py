"""Tells waiting requests that a call has finished. A lost notice costs a delay, as they also check the rows."""

import time
from collections.abc import Callable
from contextlib import suppress

import redis
from django.conf import settings

from routing.guard.shared import note_redis_failure, redis_client, redis_is_up

CHANNEL = "reach:finished"
RECONNECT_SECONDS = 1

listeners: list[Callable[[str], None]] = []


def announce_finished(task_id: str) -> None:
    if not (settings.REACH_CLUSTER and redis_is_up()):
        _deliver(task_id)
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
                    _deliver(message["data"].decode())
        time.sleep(RECONNECT_SECONDS)


def _deliver(task_id: str) -> None:
    for listener in listeners:
        listener(task_id)
