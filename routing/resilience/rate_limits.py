"""Token buckets for agents, capabilities and services. None applies until one is set."""

from dataclasses import dataclass

from registry.snapshot import AgentEntry, CapabilityEntry, ServiceEntry
from routing.resilience.shared_state import Bucket, with_state

Limited = AgentEntry | CapabilityEntry | ServiceEntry
_LABELS = {AgentEntry: "agent", CapabilityEntry: "capability", ServiceEntry: "service"}


@dataclass(frozen=True)
class Exceeded:
    # Such as `service crm`.
    whose: str
    seconds: float


def take_tokens(*subjects: Limited, use: str = "rate") -> Exceeded | None:
    """From all or from none, so that a refusal by one limit does not use up another."""
    limited = [(f"{_LABELS[type(each)]} {each.name}", each.id, each.rate_limit) for each in subjects if each.rate_limit]
    if not limited:
        return None
    buckets = [
        Bucket(f"{use}:{name}:{pk}", float(limit["capacity"]), float(limit["refill_per_sec"]))
        for name, pk, limit in limited
    ]
    seconds, (name, _, _) = max(zip(with_state(lambda state: state.take_tokens(buckets)), limited, strict=True))
    return Exceeded(name, seconds) if seconds else None
