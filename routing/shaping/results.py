"""Turns a service's reply into what the model is shown."""

from dataclasses import dataclass, field, replace
from typing import Any

from django.conf import settings

from reach_base.trimming import trim
from registry.adapters.base import Reply
from registry.adapters.errors import ServiceFault
from registry.compiled import CapabilityEntry, ServiceEntry


class InvalidResult(ServiceFault):
    """The service answered, and the answer is not what the capability promises."""

    code = "invalid_result"
    transient = False


@dataclass(frozen=True)
class Result:
    value: Any = None
    record_count: int = 0
    # One note for each thing that was left out.
    omitted: tuple[str, ...] = ()
    # The value before it was cut for size, if it was.
    full: Any = None
    # More for the envelope's `meta`.
    meta: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def whole(cls, value: Any) -> "Result":
        return cls(value, len(value) if isinstance(value, list) else int(value is not None))


def shape(reply: Reply, service: ServiceEntry, capability: CapabilityEntry) -> Result:
    """Raises `InvalidResult`."""
    # Masking comes first: a cut through a secret would leave a part that no longer matches.
    value = service.scrub(reply.value)
    shown, omitted = trim(value, capability.max_output_size or settings.REACH_MAX_RESULT_BYTES)
    notes = (*filter(None, [reply.truncated]), *omitted)
    return replace(Result.whole(shown), omitted=notes, full=value if omitted else None)
