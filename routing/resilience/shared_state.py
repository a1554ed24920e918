"""The state behind limits and breakers: in Redis for a cluster, and in this process otherwise or if Redis is down."""

import json
import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import redis
from django.conf import settings
from redis.backoff import NoBackoff
from redis.retry import Retry

from reach_base.event_loop import will_block

# Callers choose trace ids, so the values kept for them must be bounded. The least recently changed go first.
MAX_VALUES = 100_000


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
_COUNT = "return redis.call('ZCOUNT', KEYS[1], now, '+inf')"
# Each change has two keys, of its holders and its parked items, and two arguments: see `PermitChange`.
_CHANGE_PERMITS = """
local results = {}
for i = 1, #KEYS / 2 do
  local key, holder, limit = KEYS[2 * i - 1], ARGV[2 * i], tonumber(ARGV[2 * i + 1])
  results[i] = ''
  if limit == nil then
    redis.call('ZREM', key, holder)
    results[i] = redis.call('ZPOPMIN', KEYS[2 * i])[1] or ''
  else
    redis.call('ZREMRANGEBYSCORE', key, 0, now)
    if redis.call('ZCARD', key) < limit then
      redis.call('ZADD', key, now + ARGV[1], holder)
      redis.call('EXPIRE', key, 2 * ARGV[1])
      results[i] = holder
    end
  end
end
return results
"""
_RENEW = """
for i, key in ipairs(KEYS) do
  redis.call('ZADD', key, 'XX', now + ARGV[1], ARGV[i + 1])
  redis.call('EXPIRE', key, 2 * ARGV[1])
end
"""


logger = logging.getLogger(__name__)

T = TypeVar("T")

WATCH_SECONDS = 0.25
# After a failure Redis is left alone for this long, which is longer than it takes `redis_is_back` to fail again.
PAUSE_SECONDS = 3
_redis_down_until = 0.0


class Bucket(NamedTuple):
    key: str
    capacity: float
    refill_per_sec: float


class PermitChange(NamedTuple):
    """Take a permit if fewer than `limit` are held under the key, or with no limit give it back."""

    key: str
    holder: str
    limit: int | None


class MemoryState:
    """Token buckets, permits and expiring values in this process's memory."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tokens: dict[str, tuple[float, float]] = {}
        self._holders: dict[str, set[str]] = {}
        self._parked: dict[str, dict[str, None]] = {}
        self._values: OrderedDict[str, tuple[Any, float]] = OrderedDict()

    def take_tokens(self, buckets: Sequence[Bucket]) -> list[float]:
        """Return the seconds until each bucket has a token. If those are all zero, one was taken from each."""
        with self._lock:
            now, levels = time.monotonic(), []
            for key, capacity, refill in buckets:
                level, since = self._tokens.get(key, (capacity, now))
                levels.append(min(capacity, level + (now - since) * refill))
            if all(level >= 1 for level in levels):
                self._tokens |= {bucket.key: (level - 1, now) for bucket, level in zip(buckets, levels, strict=True)}
        return [max(0.0, (1 - level) / bucket.refill_per_sec) for bucket, level in zip(buckets, levels, strict=True)]

    def change_permit(self, change: PermitChange) -> str:
        """Take a permit and return its holder, or give one back and return the longest-parked item. Else return ""."""
        key, holder, limit = change
        with self._lock:
            holders = self._holders.setdefault(key, set())
            if limit is None:
                holders.discard(holder)
                parked = self._parked.get(key, {})
                parked.pop(item := next(iter(parked), ""), None)
                return item
            if len(holders) < limit:
                holders.add(holder)
            return holder if holder in holders else ""

    def change_permits(self, changes: Sequence[PermitChange]) -> list[str]:
        return list(map(self.change_permit, changes))

    def renew(self, holders: Sequence[tuple[str, str]]) -> None:
        """Do nothing: permits in memory end with their process, and need no lease."""

    def count(self, key: str) -> int:
        return len(self._holders.get(key, ()))

    def park(self, key: str, item: str) -> None:
        with self._lock:
            self._parked.setdefault(key, {}).setdefault(item)

    def values(self, keys: Sequence[str]) -> list[Any]:
        found = (self._values.get(key, (None, 0.0)) for key in keys)
        return [value if until > time.monotonic() else None for value, until in found]

    def update(self, key: str, change: Callable[[Any], Any], seconds: int) -> Any:
        """Store `change(value or None)` for that long, and give it. `change` may be called more than once."""
        with self._lock:
            value = change(self.values([key])[0])
            self._values[key] = value, time.monotonic() + seconds
            self._values.move_to_end(key)
            if len(self._values) > MAX_VALUES:
                self._values.popitem(last=False)
            return value


def redis_client() -> redis.Redis:
    will_block()
    return _client()


@cache
def _client() -> redis.Redis:
    # No retries and short timeouts: Redis being down must not hold up calls that do not need it.
    options: dict[str, Any] = {"socket_connect_timeout": 0.5, "socket_timeout": 1, "retry": Retry(NoBackoff(), 0)}
    return redis.Redis.from_url(settings.REACH_REDIS_URL, max_connections=4 * settings.REACH_MAX_CALLS, **options)


class RedisState:
    """The operations of `MemoryState`, shared by a cluster."""

    def take_tokens(self, buckets: Sequence[Bucket]) -> list[float]:
        sizes = [number for bucket in buckets for number in bucket[1:]]
        return [float(wait) for wait in _run(_NOW + _TAKE_TOKENS, [bucket.key for bucket in buckets], *sizes)]

    def change_permits(self, changes: Sequence[PermitChange]) -> list[str]:
        keys = [key for change in changes for key in (change.key, f"{change.key}:parked")]
        arguments = [each for _, holder, limit in changes for each in (holder, "" if limit is None else limit)]
        return [each.decode() for each in _run(_NOW + _CHANGE_PERMITS, keys, settings.REACH_LEASE_SECONDS, *arguments)]

    def renew(self, holders: Sequence[tuple[str, str]]) -> None:
        keys, names = zip(*holders, strict=True)
        _run(_NOW + _RENEW, keys, settings.REACH_LEASE_SECONDS, *names)

    def count(self, key: str) -> int:
        return _run(_NOW + _COUNT, [key])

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


local_state = MemoryState()
_redis_state = RedisState()


def with_state(work: Callable[[MemoryState | RedisState], T]) -> T:
    """Run `work` on Redis in a cluster. Otherwise, or if Redis is down, run it on this process's own state."""
    if settings.REACH_CLUSTER and redis_is_up():
        try:
            return work(_redis_state)
        except redis.RedisError as error:
            note_redis_failure(error)
    return work(local_state)


def redis_is_up() -> bool:
    """Whether Redis works, as far as this process knows. Calls ask first, so that none waits for one that hangs."""
    return time.monotonic() >= _redis_down_until


def note_redis_failure(error: Exception) -> None:
    global _redis_down_until
    if redis_is_up():
        logger.warning("Redis is unavailable, so queued calls wait and this process keeps limits by itself: %s", error)
    _redis_down_until = time.monotonic() + PAUSE_SECONDS


def redis_works() -> bool:
    """Test Redis with a write, since one that is out of memory or has become a replica still answers a ping."""
    try:
        redis_client().set("reach:write-check", "", ex=1)
    except redis.RedisError as error:
        note_redis_failure(error)
        return False
    return True


def redis_is_back() -> bool:
    """Return True once after each outage. A periodic job asks, so that no call has to wait for the test."""
    global _redis_down_until
    if not (_redis_down_until and redis_works()):
        return False
    _redis_down_until = 0.0
    logger.warning("Redis is available again")
    return True
