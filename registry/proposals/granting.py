"""The grants that let one agent call one tool."""

from registry.manifests.kinds import KINDS
from registry.manifests.writer import Item
from registry.snapshot import CapabilityEntry


def grants_for(agent: str, tool: CapabilityEntry) -> list[Item]:
    """One for each of its services, and for its present action only, so that a read that becomes a write is closed."""
    services = dict.fromkeys(route.service for route in tool.routes)
    entries = ({"subject": agent, "action": str(tool.action), "resource": f"{each}/{tool.name}"} for each in services)
    return [Item(KINDS["grants"], entry, f"grant of {tool.name}: ") for entry in entries]
