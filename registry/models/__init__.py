"""The registry's tables. Write them through `registry.changes` or `registry.access`, which validate and audit."""

# ruff: noqa: F401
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
