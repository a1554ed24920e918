"""Write these through `registry.changes`, `people` or `keys`, which validate, audit and tell every process."""

from registry.models.access import Agent, Callbacks, EndUser, Grant, Key, Pause, Rule
from registry.models.base import Configured, Person, RegistryVersion, Team
from registry.models.capabilities import (
    Action,
    Capability,
    CapabilityGroupPermission,
    CapabilityUserPermission,
    CapabilityVersion,
    ImportedOperation,
    MatchedMask,
    Route,
    Sensitivity,
    Workflow,
)
from registry.models.proposals import AccessRequest, HeldUpload, Proposal, ProposalService
from registry.models.services import (
    Channel,
    Credential,
    Service,
    ServiceGroupPermission,
    ServiceUserPermission,
    StoredToken,
)

__all__ = [
    "AccessRequest",
    "Action",
    "Agent",
    "Callbacks",
    "Capability",
    "CapabilityGroupPermission",
    "CapabilityUserPermission",
    "CapabilityVersion",
    "Channel",
    "Configured",
    "Credential",
    "EndUser",
    "Grant",
    "HeldUpload",
    "ImportedOperation",
    "Key",
    "MatchedMask",
    "Pause",
    "Person",
    "Proposal",
    "ProposalService",
    "RegistryVersion",
    "Route",
    "Rule",
    "Sensitivity",
    "Service",
    "ServiceGroupPermission",
    "ServiceUserPermission",
    "StoredToken",
    "Team",
    "Workflow",
]
