"""The parts of a snapshot: registry rows made ready for calls."""

from registry.compiled.access import AgentEntry, GrantEntry, KeyEntry, RuleEntry, UserEntry
from registry.compiled.capabilities import CapabilityEntry, RouteEntry
from registry.compiled.services import CredentialEntry, ServiceEntry

__all__ = [
    "AgentEntry",
    "CapabilityEntry",
    "CredentialEntry",
    "GrantEntry",
    "KeyEntry",
    "RouteEntry",
    "RuleEntry",
    "ServiceEntry",
    "UserEntry",
]
