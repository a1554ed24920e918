"""Write these through `registry.changes`, `people` or `keys`, which validate, audit and tell every process."""

from registry.models.access import Agent, EndUser, Grant, Key, Rule
from registry.models.base import Configured, RegistryVersion
from registry.models.callbacks import Callbacks
from registry.models.capabilities import (
    Action,
    Capability,
    CapabilityGroupPermission,
    CapabilityUserPermission,
    CapabilityVersion,
    Route,
    Sensitivity,
    Workflow,
)
from registry.models.channels import Channel
from registry.models.credentials import Credential, StoredToken
from registry.models.imports import ImportedOperation
from registry.models.masks import MatchedMask
from registry.models.pauses import Pause
from registry.models.people import Person, Team
from registry.models.proposals import AccessRequest, Proposal, ProposalService
from registry.models.services import Service, ServiceGroupPermission, ServiceUserPermission
from registry.models.uploads import HeldUpload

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
