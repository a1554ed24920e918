"""Call tools through an Agent-Reach gateway, and publish Python functions as tools."""

from reach_client.clients import AsyncReach, Reach
from reach_client.outcome import CallFailed, Outcome, ReachError, Refused, Unreachable
from reach_client.publishing.functions import Refuse, current_call
from reach_client.publishing.toolbox import Registration, Toolbox

__version__ = "0.1.0"
__all__ = [
    "AsyncReach",
    "CallFailed",
    "Outcome",
    "Reach",
    "ReachError",
    "Refuse",
    "Refused",
    "Registration",
    "Toolbox",
    "Unreachable",
    "current_call",
]
