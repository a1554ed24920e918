"""Each service's health score, circuit breaker and retry budget.

`Health` is a pure function of what has been observed. A `Monitor` holds one process's view of it, and a periodic job
merges the views of a cluster, so that no call waits for Redis.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache, partial, reduce
from typing import NamedTuple

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from audit.alerts import Condition, close_alerts, raise_alert, standing_alerts
from audit.models import Alert
from registry.snapshot import ServiceEntry, current_snapshot
from routing.resilience.shared_state import with_state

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
    """A service's averages and breaker state. `after` gives the next state."""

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
        """Score from 0 to 100. A new service has 100; one failure leaves it healthy, and two in a row do not."""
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
        """Return the state after one more observation, which may open or close the breaker."""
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


SYNC_SECONDS = 0.25
KEEP_SECONDS = 24 * 3600
# Older observations than these have no weight left in any average.
MAX_UNSHARED = 200

# Each first attempt earns this much of a retry, so an outage adds at most that share to a service's load.
RETRY_SHARE = 0.15
RETRY_RESERVE = 10.0

# A breaker lives in memory, so each process that holds one open says so on its alert. If they all die, it lapses.
CONFIRM_SECONDS = 5
LAPSES_AFTER = timedelta(seconds=30)
OPEN_BREAKERS = Condition(("breaker_open",), lambda alerts: alerts.filter(seen_at__lt=timezone.now() - LAPSES_AFTER))


class Monitor:
    """This process's view of one service: its health, its retry budget and its breaker's alert."""

    def __init__(self, key: str, name: str) -> None:
        self.key, self.name = key, name
        self.health = Health()
        self._unshared: deque[Observation] = deque(maxlen=MAX_UNSHARED)
        self._retries = RETRY_RESERVE
        # None until the first report, as an earlier process may have left an alert.
        self._reported_open: bool | None = None
        self._confirm_at = 0.0
        self._lock = threading.Lock()

    def observe(self, seconds: float, failed: bool, probe: bool = False) -> None:
        seen = Observation(time.time(), seconds, failed, probe)
        with self._lock:
            self.health = self.health.after(seen)
            self._unshared.append(seen)

    def earn_retry(self) -> None:
        with self._lock:
            self._retries = min(RETRY_RESERVE, self._retries + RETRY_SHARE)

    def spend_retry(self) -> bool:
        """Take a retry from the budget, if it has one. Each process earns its own, so this is not shared."""
        with self._lock:
            allowed = self._retries >= 1
            self._retries -= allowed
            return allowed

    def merge(self, shared: dict[str, float] | None) -> None:
        """Add this process's observations to the cluster's state, and adopt the result."""
        with self._lock:
            seen, own = list(self._unshared), self.health
            self._unshared.clear()
        if seen:
            shared = with_state(lambda state: state.update(self.key, partial(_with, seen, own), KEEP_SECONDS))
        if shared:
            with self._lock:
                self.health = reduce(Health.after, self._unshared, Health(**shared))  # type: ignore[arg-type]

    def report_breaker(self, enabled: bool, alerted: Callable[[], Collection[str]]) -> None:
        """Raise, confirm or close the open-breaker alert. `alerted` lists the services that have one."""
        is_open = enabled and bool(self.health.open_seconds)
        if not is_open:
            if self._reported_open:
                self._retries = RETRY_RESERVE
            if self._reported_open is not False and self.name in alerted():
                close_alerts(_alerts_of(self.name))
        elif not self._reported_open:
            message = f"{self.name} keeps failing, so its calls fail at once until a probe succeeds."
            about = {"service": self.name, "subject": self.name}
            raise_alert("breaker_open", Alert.Severity.CRITICAL, message, key=self.name, **about)
        elif time.monotonic() >= self._confirm_at:
            with transaction.atomic():
                # If another process has closed the alert, the next round learns why, or raises it again.
                is_open = bool(_alerts_of(self.name).update(seen_at=timezone.now()))
            self._confirm_at = time.monotonic() + CONFIRM_SECONDS
        self._reported_open = is_open


_monitors: dict[str, Monitor] = {}


def monitor_of(service: ServiceEntry) -> Monitor:
    """Return the service's monitor. A service whose configuration has changed gets a new one."""
    return _monitors.get(service.identity) or _monitors.setdefault(
        service.identity, Monitor(f"health:{service.identity}", service.name)
    )


def sync() -> None:
    """Drop replaced monitors, share the others with the cluster, and update their alerts. A periodic job."""
    services = current_snapshot().services.values()
    for identity in _monitors.keys() - {service.identity for service in services}:
        if (replaced := _monitors.pop(identity)).health.open_seconds:
            close_alerts(_alerts_of(replaced.name))
    monitors = [monitor_of(service) for service in services]
    if settings.REACH_CLUSTER and monitors:
        values = with_state(lambda state: state.values([monitor.key for monitor in monitors]))
        for monitor, shared in zip(monitors, values, strict=True):
            monitor.merge(shared)
    alerted = cache(lambda: set(standing_alerts(OPEN_BREAKERS.kinds).values_list("service", flat=True)))
    for service, monitor in zip(services, monitors, strict=True):
        monitor.report_breaker(service.enabled, alerted)


def _with(seen: list[Observation], own: Health, shared: dict[str, float] | None) -> dict[str, float]:
    """Apply observations to the shared state. If that is gone, as after a restart of Redis, use this process's own."""
    return vars(reduce(Health.after, seen, Health(**shared)) if shared else own)  # type: ignore[arg-type]


def _alerts_of(service: str) -> QuerySet[Alert]:
    return standing_alerts(OPEN_BREAKERS.kinds).filter(service=service)
