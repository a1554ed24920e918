"""Which parameters the registry's schemas mark as sensitive."""

from typing import Any

from reach_base.sensitive_fields import Marks, hide_fields
from registry.compiled import CapabilityEntry
from registry.snapshot import current_snapshot
from routing.calls.request import CallRequest

_known: dict[str, tuple[CapabilityEntry, Marks]] = {}


def marks_of(capability: CapabilityEntry) -> Marks:
    """Worked out once for each version of a capability."""
    known = _known.get(capability.name)
    if known is None or known[0] is not capability:
        known = _known[capability.name] = capability, Marks(capability.input_schema)
    return known[1]


def hide_unchecked(request: CallRequest) -> tuple[Any, set[tuple[str, str]]]:
    """A refused request may have a field in the wrong place or the tool's name misspelt, so names alone count too."""
    capabilities = current_snapshot().capabilities
    if capability := capabilities.get(request.capability):
        marks = marks_of(capability)
        return hide_fields(request.params, capability.input_schema if marks.anywhere else None, marks.names)
    return hide_fields(request.params, None, {name for each in capabilities.values() for name in marks_of(each).names})
