"""Write these through `registry.changes`, `people` or `keys`, which validate, audit and tell every process."""

from registry.models.access import Agent, Grant, Key
from registry.models.base import Configured, RegistryVersion
from registry.models.capabilities import Action, Capability, CapabilityVersion, Route
from registry.models.people import Person, Team
from registry.models.services import Credential, Service, ServiceGroupPermission, ServiceUserPermission

__all__ = [
    "Action",
    "Agent",
    "Capability",
    "CapabilityVersion",
    "Configured",
    "Credential",
    "Grant",
    "Key",
    "Person",
    "RegistryVersion",
    "Route",
    "Service",
    "ServiceGroupPermission",
    "ServiceUserPermission",
    "Team",
]
