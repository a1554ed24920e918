"""What an execution knows of its call that is not in the call's row."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from reach_base.deadline import Deadline
from registry.snapshot import KeyEntry, Snapshot
from routing.calls.envelope import Envelope
from routing.calls.feeds import Listener
from routing.calls.request import CallRequest
from routing.calls.targets import Target
from routing.policy.caller import Caller
from routing.resilience.slots import Permits


@dataclass(frozen=True, slots=True)
class CheckedTargets:
    """Where the gate let the call go. It stands for the first attempt, while the registry is this very snapshot."""

    snapshot: Snapshot
    key: KeyEntry
    targets: dict[int, Target]
    # Until then, a read may leave without another look at the registry.
    fresh_until: Deadline


@dataclass(slots=True)
class ExecutionState:
    # Makes another call through the gate, for a fallback. Raises a `Refusal`.
    call_other: Callable[[Snapshot, Caller, CallRequest], Awaitable[Envelope]]
    permits: Permits = field(default_factory=Permits)
    from_queue: bool = False
    checked: CheckedTargets | None = None
    # The `Call.next_attempt` that the row is marked for, until that attempt is made or called off.
    marked_for: tuple[int, int, str] | None = None
    # The service whose rate limit has already been charged for the next attempt.
    rate_limit_charged_to: str = ""
    # The feed that answers in place of the adapter, in the process of the subscription that made the call.
    listener: Listener | None = None
