"""Each process's view of its services' health. A cluster's views are merged in the background, off the hot path."""

import threading
import time
from collections import deque
from functools import partial, reduce

from django.conf import settings
from django.db import transaction

from audit.alerts import close_alerts, raise_alert
from audit.models import Alert
from registry.compiled import ServiceEntry
from registry.snapshot import current_snapshot
from routing.guard.health import Health, Observation
from routing.guard.shared import with_state

SYNC_SECONDS = 0.25
KEEP_SECONDS = 24 * 3600
# Older observations than these have no weight left in any average.
MAX_UNSHARED = 200

# Each first attempt earns this much of a retry, so an outage adds at most that share to a service's load.
RETRY_SHARE = 0.15
RETRY_RESERVE = 10.0


class Monitor:
    def __init__(self, key: str, name: str) -> None:
        self.key, self.name = key, name
        self.health = Health()
        self._unshared: deque[Observation] = deque(maxlen=MAX_UNSHARED)
        self._retries = RETRY_RESERVE
        self._reported_open = False
        self._lock = threading.Lock()

    def observe(self, seconds: float, failed: bool, trial: bool = False) -> None:
        seen = Observation(time.time(), seconds, failed, trial)
        with self._lock:
            self.health = self.health.after(seen)
            self._unshared.append(seen)

    def earn_retry(self) -> None:
        with self._lock:
            self._retries = min(RETRY_RESERVE, self._retries + RETRY_SHARE)

    def spend_retry(self) -> bool:
        """The budget is a share of this process's own calls, so it needs no sharing."""
        with self._lock:
            allowed = self._retries >= 1
            self._retries -= allowed
            return allowed

    def merge(self, shared: dict[str, float] | None) -> None:
        with self._lock:
            seen, own = list(self._unshared), self.health
            self._unshared.clear()
        if seen:
            shared = with_state(lambda state: state.update(self.key, partial(_with, seen, own), KEEP_SECONDS))
        if shared:
            with self._lock:
                self.health = reduce(Health.after, self._unshared, Health(**shared))  # type: ignore[arg-type]

    def report_breaker(self) -> None:
        if (is_open := bool(self.health.open_seconds)) == self._reported_open:
            return
        with transaction.atomic():
            if is_open:
                message = f"{self.name} keeps failing, so its calls fail at once until a trial succeeds."
                raise_alert("breaker_open", Alert.Severity.CRITICAL, message, key=self.name, service=self.name)
            else:
                _close_alert(self.name)
                self._retries = RETRY_RESERVE
        self._reported_open = is_open


_monitors: dict[str, Monitor] = {}


def monitor_of(service: ServiceEntry) -> Monitor:
    """A service whose configuration has changed starts afresh."""
    return _monitors.get(service.identity) or _monitors.setdefault(
        service.identity, Monitor(f"health:{service.identity}", service.name)
    )


def sync() -> None:
    services = current_snapshot().services.values()
    for identity in _monitors.keys() - {service.identity for service in services}:
        if (replaced := _monitors.pop(identity)).health.open_seconds:
            _close_alert(replaced.name)
    monitors = [monitor_of(service) for service in services]
    if settings.REACH_CLUSTER and monitors:
        values = with_state(lambda state: state.values([monitor.key for monitor in monitors]))
        for monitor, shared in zip(monitors, values, strict=True):
            monitor.merge(shared)
    for monitor in monitors:
        monitor.report_breaker()


def _with(seen: list[Observation], own: Health, shared: dict[str, float] | None) -> dict[str, float]:
    """If the shared state is gone, as after a restart of Redis, this process's own view takes its place."""
    return vars(reduce(Health.after, seen, Health(**shared)) if shared else own)  # type: ignore[arg-type]


def _close_alert(service: str) -> None:
    close_alerts(Alert.objects.filter(kind="breaker_open", service=service))
