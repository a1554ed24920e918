"""Works out how much of a call's time one attempt may take."""

from dataclasses import dataclass

from reach_base.deadline import Deadline
from registry.snapshot import CapabilityEntry, ServiceEntry

# With somewhere else to go, an attempt leaves this share of the remaining time for that.
SHARE_FOR_NEXT = 0.4
# An estimate from fewer answers is not trusted.
MIN_SAMPLES = 10


@dataclass
class _Latency:
    """A mean and its deviation, kept as TCP keeps them for its own timeouts."""

    mean: float
    deviation: float
    samples: int = 1


_latencies: dict[tuple[int, int], _Latency] = {}


def own_share(deadline: Deadline, has_alternative: bool) -> Deadline:
    """Shorten a deadline to leave time for another route or a fallback, if there is one."""
    return deadline.within(deadline.remaining() * (1 - SHARE_FOR_NEXT)) if has_alternative else deadline


def latest_start(deadline: Deadline, timeout: float, latency: float) -> Deadline:
    """Return the last moment to send a write. Any later, it could end `unknown` on a healthy service."""
    return Deadline(deadline.at - min(max(2 * latency, timeout / 4), timeout * 3 / 4))


def attempt_deadline(
    deadline: Deadline, capability: CapabilityEntry, service: ServiceEntry, has_alternative: bool
) -> Deadline:
    """Return an attempt's deadline. A write is cut short only while connecting, or its outcome would be `unknown`."""
    share = own_share(deadline, has_alternative)
    if not capability.is_read:
        return Deadline(deadline.at, connect_by=share.at)
    if not (bounds := capability.adaptive_timeout):
        return share
    latency, longest = _latencies.get((capability.id, service.id)), int(bounds["max_ms"]) / 1000
    usual = 2 * latency.mean + 4 * latency.deviation if latency and latency.samples >= MIN_SAMPLES else longest
    return share.within(min(longest, max(int(bounds["min_ms"]) / 1000, usual)))


def note_latency(capability: CapabilityEntry, service: ServiceEntry, seconds: float) -> None:
    """Update the estimate behind an adaptive timeout. Timeouts count too, so it grows when a service slows down."""
    if capability.adaptive_timeout:
        latency = _latencies.setdefault((capability.id, service.id), _Latency(seconds, seconds / 2, 0))
        latency.deviation += (abs(seconds - latency.mean) - latency.deviation) / 4
        latency.mean += (seconds - latency.mean) / 8
        latency.samples += 1
