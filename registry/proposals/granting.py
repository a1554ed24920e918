"""The grants that let one agent call one tool."""

from registry.compiled import CapabilityEntry
from registry.kinds import KINDS
from registry.writer import Item


def grants_for(agent: str, tool: CapabilityEntry) -> list[Item]:
    """One for each of its services, and for its present action only, so that a read that becomes a write is closed."""
    services = dict.fromkeys(route.service for route in tool.routes)
    entries = ({"subject": agent, "action": str(tool.action), "resource": f"{each}/{tool.name}"} for each in services)
    return [Item(KINDS["grants"], entry, f"grant of {tool.name}: ") for entry in entries]
