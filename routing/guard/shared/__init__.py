"""The guard's state: in Redis for a cluster, and in this process otherwise or while Redis is down."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import redis
from django.conf import settings

from routing.guard.shared.in_memory import Bucket, MemoryState
from routing.guard.shared.in_redis import RedisState, redis_client

__all__ = [
    "Bucket",
    "local_state",
    "note_redis_failure",
    "redis_client",
    "redis_is_back",
    "redis_is_up",
    "redis_works",
    "with_state",
]

logger = logging.getLogger(__name__)

T = TypeVar("T")

WATCH_SECONDS = 0.25
# After a failure Redis is left alone for this long, which is longer than it takes `redis_is_back` to fail again.
PAUSE_SECONDS = 3

local_state = MemoryState()
_redis_state = RedisState()
_redis_down_until = 0.0


def with_state(work: Callable[[MemoryState | RedisState], T]) -> T:
    """Without Redis, every limit still holds for each process by itself."""
    if settings.REACH_CLUSTER and redis_is_up():
        try:
            return work(_redis_state)
        except redis.RedisError as error:
            note_redis_failure(error)
    return work(local_state)


def redis_is_up() -> bool:
    """As far as this process knows. Calls ask first, so that they do not each wait for a Redis that hangs."""
    return time.monotonic() >= _redis_down_until


def note_redis_failure(error: Exception) -> None:
    global _redis_down_until
    if redis_is_up():
        logger.warning("Redis is unavailable, so queued calls wait and this process keeps limits by itself: %s", error)
    _redis_down_until = time.monotonic() + PAUSE_SECONDS


def redis_works() -> bool:
    """Tries a write, since a Redis that is out of memory or has become a replica still answers a ping."""
    try:
        redis_client().set("reach:trial", "", ex=1)
    except redis.RedisError as error:
        note_redis_failure(error)
        return False
    return True


def redis_is_back() -> bool:
    """True once after each outage. A background thread asks, and does the waiting that calls are spared."""
    global _redis_down_until
    if not (_redis_down_until and redis_works()):
        return False
    _redis_down_until = 0.0
    logger.warning("Redis is available again")
    return True
