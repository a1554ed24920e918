"""A service's health and circuit breaker, as a pure function of what has been seen of it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

HEALTHY_ABOVE = 80

# Each observation moves an average by this share.
SMOOTHING = 0.1
# Failures are forgiven with time too, or a route that gets no traffic would never win any back.
FAILURE_HALF_LIFE = 60
RECENT_FAILURE_SECONDS = 30

# A service that fails one call in ten meets neither condition in billions of calls.
OPEN_AFTER_IN_A_ROW = 10
WINDOW, OPEN_AFTER_IN_WINDOW = 30, 20
FIRST_OPEN_SECONDS, LONGEST_OPEN_SECONDS = 5.0, 30.0


class Observation(NamedTuple):
    at: float
    seconds: float
    failed: bool
    # A health check, or the one call that a half-open breaker let through. Only these move an open breaker.
    probe: bool = False


@dataclass(frozen=True)
class Health:
    latency: float = 0.0
    failure_rate: float = 0.0
    seen_at: float = 0.0
    failed_at: float = 0.0
    # The latest outcomes, newest in the lowest bit, with 1 for a failure.
    window: int = 0
    # Zero while the breaker is closed.
    open_seconds: float = 0.0
    open_until: float = 0.0

    def score(self, now: float) -> int:
        """100 for a new service. One failure leaves it healthy, and two in a row do not."""
        if self.open_seconds:
            return 0
        failures = 60 * self.failure_rate_at(now)
        slowness = min(30.0, 10 * self.latency)
        recency = 10 * max(0.0, 1 - (now - self.failed_at) / RECENT_FAILURE_SECONDS)
        return max(0, round(100 - failures - slowness - min(recency, 10)))

    def failure_rate_at(self, now: float) -> float:
        return self.failure_rate * 0.5 ** (max(0.0, now - self.seen_at) / FAILURE_HALF_LIFE)

    def breaker(self, now: float) -> str:
        return "closed" if not self.open_seconds else "open" if now < self.open_until else "half_open"

    def after(self, seen: Observation) -> "Health":
        rate = self.failure_rate_at(seen.at)
        health = Health(
            self.latency + SMOOTHING * (seen.seconds - self.latency) if self.seen_at else seen.seconds,
            rate + SMOOTHING * (seen.failed - rate),
            max(seen.at, self.seen_at),
            max(seen.at, self.failed_at) if seen.failed else self.failed_at,
            (self.window << 1 | seen.failed) % (1 << WINDOW),
            self.open_seconds,
            self.open_until,
        )
        if not self.open_seconds:
            return health._opened(seen.at, FIRST_OPEN_SECONDS) if seen.failed and health._is_failing() else health
        if not seen.probe or seen.at < self.open_until:
            return health
        if seen.failed:
            return health._opened(seen.at, min(2 * self.open_seconds, LONGEST_OPEN_SECONDS))
        return replace(health, window=0, open_seconds=0.0, open_until=0.0)

    def _is_failing(self) -> bool:
        in_a_row = (1 << OPEN_AFTER_IN_A_ROW) - 1
        return self.window & in_a_row == in_a_row or self.window.bit_count() >= OPEN_AFTER_IN_WINDOW

    def _opened(self, now: float, seconds: float) -> "Health":
        return replace(self, open_seconds=seconds, open_until=now + seconds)
