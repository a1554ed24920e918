"""The tools that a caller is shown."""

from collections.abc import Collection

from registry.compiled import CapabilityEntry
from registry.snapshot import Snapshot
from routing.calls.failures import forbidden
from routing.policy.access import standing, usable_capabilities
from routing.policy.caller import Caller


def all_tools(snapshot: Snapshot, caller: Caller, tags: Collection[str] = ()) -> list[CapabilityEntry]:
    """By name. Raises a `Refusal` for a caller who may use nothing at all."""
    if denial := standing(caller):
        raise forbidden(denial)
    return [tool for tool in usable_capabilities(snapshot, caller) if not tags or set(tags) & set(tool.tags)]
