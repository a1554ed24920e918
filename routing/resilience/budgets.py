"""What calls may use up: the tokens of rate limits, and a trace's time budget.

Neither applies until it is set. A time budget is the time that a trace's calls may take together; waiting for a
person or a model does not count.
"""

from dataclasses import dataclass

from registry.snapshot import AgentEntry, CapabilityEntry, ServiceEntry
from routing.resilience.shared_state import Bucket, with_state

KEEP_SECONDS = 24 * 3600


def time_left(agent_id: int, trace_id: str, budget_ms: int | None) -> int | None:
    """Return the trace's remaining milliseconds, or None if it has no budget. `budget_ms` sets or lowers it."""
    key = _key(agent_id, trace_id)
    if budget_ms is None:
        stored = with_state(lambda state: state.values([key])[0])
        return _left(stored) if stored else None

    def lowered(stored: list[int] | None) -> list[int]:
        budget, spent = stored or (budget_ms, 0)
        return [min(budget, budget_ms), spent]

    return _left(with_state(lambda state: state.update(key, lowered, KEEP_SECONDS)))


def spend(agent_id: int, trace_id: str, left_at_start: int, spent_ms: int) -> int:
    """Charge the trace, and return what is left. `left_at_start` replaces a budget lost with Redis or a restart."""

    def spent_more(stored: list[int] | None) -> list[int]:
        budget, spent = stored or (left_at_start, 0)
        return [budget, spent + spent_ms]

    return _left(with_state(lambda state: state.update(_key(agent_id, trace_id), spent_more, KEEP_SECONDS)))


def _key(agent_id: int, trace_id: str) -> str:
    return f"budget:{agent_id}:{trace_id}"


def _left(stored: list[int]) -> int:
    return max(0, stored[0] - stored[1])


Limited = AgentEntry | CapabilityEntry | ServiceEntry
_LABELS = {AgentEntry: "agent", CapabilityEntry: "capability", ServiceEntry: "service"}


@dataclass(frozen=True)
class Exceeded:
    """The rate limit that refused a call, and the seconds until it has a token."""

    # Such as `service crm`.
    whose: str
    seconds: float


def take_tokens(*subjects: Limited, use: str = "rate") -> Exceeded | None:
    """Take a token from each subject's bucket, or from none if one is empty, so that a refusal uses nothing up."""
    limited = [(f"{_LABELS[type(each)]} {each.name}", each.id, each.rate_limit) for each in subjects if each.rate_limit]
    if not limited:
        return None
    buckets = [
        Bucket(f"{use}:{name}:{pk}", float(limit["capacity"]), float(limit["refill_per_sec"]))
        for name, pk, limit in limited
    ]
    seconds, (name, _, _) = max(zip(with_state(lambda state: state.take_tokens(buckets)), limited, strict=True))
    return Exceeded(name, seconds) if seconds else None
