"""Which route a call tries next, and after how long. Whether it is safe to repeat is the caller's question."""

import random
import time
from collections.abc import Sequence

from reach_base.deadline import Deadline
from registry.adapters.errors import AdapterError, BusinessRefusal

FIRST_BACKOFF = 0.2
LONGEST_BACKOFF = 1.6


class RetryPlan:
    """Every route is tried once, best first. Only going back to one uses up a retry."""

    def __init__(self, retries: int, deadline: Deadline) -> None:
        self.retries_left = retries
        self._deadline = deadline
        self._backoff = FIRST_BACKOFF
        # For each route that has failed: when it may be tried again.
        self._ready_at: dict[int, float] = {}

    def next_route(self, routes: Sequence[int]) -> int:
        return min(routes, key=lambda route: self._ready_at.get(route, 0.0))

    def wait_after(self, route: int, error: AdapterError, routes: Sequence[int]) -> float | None:
        """Seconds until the next attempt on one of `routes`, or None to give up."""
        if isinstance(error, BusinessRefusal) or self._deadline.passed():
            return None
        pause = max(error.retry_after or 0.0, self._backoff * random.uniform(0.75, 1.0))
        self._ready_at[route] = time.monotonic() + pause if error.transient else float("inf")
        ready_at = self._ready_at.get(self.next_route(routes))
        if ready_at is None:
            return 0.0
        if not self.retries_left or ready_at >= self._deadline.at:
            return None
        self.retries_left -= 1
        self._backoff = min(self._backoff * 2, LONGEST_BACKOFF)
        return max(0.0, ready_at - time.monotonic())
