"""The guard's state: in Redis for a cluster, and in this process otherwise or while Redis is down."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import redis
from django.conf import settings

from routing.guard.shared.in_memory import Bucket, MemoryState
from routing.guard.shared.in_redis import RedisState, redis_client

__all__ = ["Bucket", "local_state", "redis_client", "with_state"]

logger = logging.getLogger(__name__)

T = TypeVar("T")

# After a failure Redis is left alone for this long, so that calls do not each wait for it.
PAUSE_SECONDS = 2

local_state = MemoryState()
_redis_state = RedisState()
_redis_down_until = 0.0


def with_state(work: Callable[[MemoryState | RedisState], T]) -> T:
    """Without Redis, every limit still holds for each process by itself."""
    global _redis_down_until
    if settings.REACH_CLUSTER and time.monotonic() >= _redis_down_until:
        try:
            return work(_redis_state)
        except redis.RedisError as error:
            _redis_down_until = time.monotonic() + PAUSE_SECONDS
            logger.warning("Redis is unavailable, so this process keeps limits by itself: %s", error)
    return work(local_state)
