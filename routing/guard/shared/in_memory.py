"""The guard's state in one process. `RedisState` has the same methods, and each is atomic."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# Callers choose trace ids, so the values kept for them must be bounded. The least recently changed go first.
MAX_VALUES = 100_000


class Bucket(NamedTuple):
    key: str
    capacity: float
    refill_per_sec: float


class MemoryState:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tokens: dict[str, tuple[float, float]] = {}
        self._holders: dict[str, set[str]] = {}
        self._parked: dict[str, dict[str, None]] = {}
        self._values: OrderedDict[str, tuple[Any, float]] = OrderedDict()

    def take_tokens(self, buckets: Sequence[Bucket]) -> list[float]:
        """The seconds until each bucket has a token. If those are all zero, one was taken from each."""
        with self._lock:
            now, levels = time.monotonic(), []
            for key, capacity, refill in buckets:
                level, since = self._tokens.get(key, (capacity, now))
                levels.append(min(capacity, level + (now - since) * refill))
            if all(level >= 1 for level in levels):
                self._tokens |= {bucket.key: (level - 1, now) for bucket, level in zip(buckets, levels, strict=True)}
        return [max(0.0, (1 - level) / bucket.refill_per_sec) for bucket, level in zip(buckets, levels, strict=True)]

    def enter(self, key: str, holder: str, limit: int) -> bool:
        with self._lock:
            holders = self._holders.setdefault(key, set())
            if len(holders) < limit:
                holders.add(holder)
            return holder in holders

    def leave(self, key: str, holder: str) -> str | None:
        """Gives the longest-parked item under that key, if there is one."""
        with self._lock:
            self._holders.get(key, set()).discard(holder)
            if parked := self._parked.get(key):
                del parked[item := next(iter(parked))]
                return item
            return None

    def renew(self, holders: Sequence[tuple[str, str]]) -> None:
        """Nothing lapses here, as a process cannot outlive itself."""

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
