"""Turns a service's reply into what the model is shown."""

from dataclasses import dataclass
from typing import Any

from django.conf import settings

from reach_base.trimming import trim
from registry.adapters.base import Reply
from registry.compiled import CapabilityEntry, ServiceEntry


@dataclass(frozen=True)
class Result:
    value: Any = None
    record_count: int = 0
    # One note for each thing that was left out.
    omitted: tuple[str, ...] = ()


def shape(reply: Reply, service: ServiceEntry, capability: CapabilityEntry) -> Result:
    # Masking comes first: a cut through a secret would leave a part that no longer matches.
    value = service.scrub(reply.value)
    shown, omitted = trim(value, capability.max_output_size or settings.REACH_MAX_RESULT_BYTES)
    record_count = len(shown) if isinstance(shown, list) else int(shown is not None)
    return Result(shown, record_count, (*filter(None, [reply.truncated]), *omitted))
