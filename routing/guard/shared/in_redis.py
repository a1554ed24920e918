"""The guard's state in Redis, which `MemoryState` documents. Scripts use Redis's clock, so hosts' need not agree."""

import json
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import redis
from django.conf import settings
from redis.backoff import NoBackoff
from redis.retry import Retry

from reach_base.event_loop import will_block
from routing.guard.shared.in_memory import Bucket

_PREFIX = "reach:guard:"
_NOW = "local clock = redis.call('TIME'); local now = clock[1] + clock[2] / 1e6\n"
_TAKE_TOKENS = """
local levels, waits, enough = {}, {}, true
for i, key in ipairs(KEYS) do
  local capacity, refill = tonumber(ARGV[2 * i - 1]), tonumber(ARGV[2 * i])
  local stored = redis.call('HMGET', key, 'level', 'since')
  levels[i] = stored[1] and math.min(capacity, stored[1] + math.max(0, now - stored[2]) * refill) or capacity
  waits[i] = tostring(math.max(0, (1 - levels[i]) / refill))
  enough = enough and levels[i] >= 1
end
for i, key in ipairs(enough and KEYS or {}) do
  redis.call('HSET', key, 'level', levels[i] - 1, 'since', string.format('%.6f', now))
  redis.call('EXPIRE', key, math.min(31536000, math.ceil(ARGV[2 * i - 1] / ARGV[2 * i]) + 1))
end
return waits
"""
# A holder lapses unless its process renews it, so a crash frees what that process held.
_COUNT = "redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now); local count = redis.call('ZCARD', KEYS[1])\n"
_ENTER = """
if count >= tonumber(ARGV[2]) then return 0 end
redis.call('ZADD', KEYS[1], now + ARGV[3], ARGV[1])
redis.call('EXPIRE', KEYS[1], 2 * ARGV[3])
return 1
"""
_LEAVE = "redis.call('ZREM', KEYS[1], ARGV[1]); return redis.call('ZPOPMIN', KEYS[2])[1]"
_RENEW = """
for i, key in ipairs(KEYS) do
  redis.call('ZADD', key, 'XX', now + ARGV[1], ARGV[i + 1])
  redis.call('EXPIRE', key, 2 * ARGV[1])
end
"""


def redis_client() -> redis.Redis:
    will_block()
    return _client()


@cache
def _client() -> redis.Redis:
    # No retries and short timeouts: Redis being down must not hold up calls that do not need it.
    options: dict[str, Any] = {"socket_connect_timeout": 0.5, "socket_timeout": 1, "retry": Retry(NoBackoff(), 0)}
    return redis.Redis.from_url(settings.REACH_REDIS_URL, max_connections=4 * settings.REACH_MAX_CALLS, **options)


class RedisState:
    def take_tokens(self, buckets: Sequence[Bucket]) -> list[float]:
        sizes = [number for bucket in buckets for number in bucket[1:]]
        return [float(wait) for wait in _run(_NOW + _TAKE_TOKENS, [bucket.key for bucket in buckets], *sizes)]

    def enter(self, key: str, holder: str, limit: int) -> bool:
        return bool(_run(_NOW + _COUNT + _ENTER, [key], holder, limit, settings.REACH_LEASE_SECONDS))

    def leave(self, key: str, holder: str) -> str | None:
        item = _run(_LEAVE, [key, f"{key}:parked"], holder)
        return item.decode() if item else None

    def renew(self, holders: Sequence[tuple[str, str]]) -> None:
        keys, names = zip(*holders, strict=True)
        _run(_NOW + _RENEW, keys, settings.REACH_LEASE_SECONDS, *names)

    def count(self, key: str) -> int:
        return _run(_NOW + _COUNT + "return count", [key])

    def park(self, key: str, item: str) -> None:
        parked = f"{_PREFIX}{key}:parked"
        both: Any = redis_client().pipeline().zadd(parked, {item: time.time()}, nx=True)
        both.expire(parked, settings.REACH_QUEUE_SECONDS).execute()

    def values(self, keys: Sequence[str]) -> list[Any]:
        found: Any = redis_client().mget([_PREFIX + key for key in keys])
        return [text and json.loads(text) for text in found]

    def update(self, key: str, change: Callable[[Any], Any], seconds: int) -> Any:
        def attempt(pipeline: Any) -> Any:
            value = change(json.loads(pipeline.get(_PREFIX + key) or "null"))
            pipeline.multi()
            pipeline.set(_PREFIX + key, json.dumps(value), ex=seconds)
            return value

        return redis_client().transaction(attempt, _PREFIX + key, value_from_callable=True)


def _run(source: str, keys: Sequence[str], *arguments: Any) -> Any:
    will_block()
    return _script(source)([_PREFIX + key for key in keys], arguments)


@cache
def _script(source: str) -> Any:
    return redis_client().register_script(source)
