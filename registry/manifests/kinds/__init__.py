"""The sections of a manifest, in the order they are written: each may refer to those before it."""

from typing import Any

from registry.manifests.kinds.agents import AgentKind
from registry.manifests.kinds.base import Kind
from registry.manifests.kinds.capabilities import CapabilityKind
from registry.manifests.kinds.channels import ChannelKind
from registry.manifests.kinds.credentials import CredentialKind
from registry.manifests.kinds.grants import GrantKind
from registry.manifests.kinds.people import EndUserKind, TeamKind
from registry.manifests.kinds.rules import RuleKind
from registry.manifests.kinds.services import ServiceKind
from registry.manifests.kinds.workflows import WorkflowKind

KINDS: dict[str, Kind[Any]] = {
    kind.section: kind
    for kind in (
        TeamKind(),
        ServiceKind(),
        CredentialKind(),
        ChannelKind(),
        CapabilityKind(),
        WorkflowKind(),
        AgentKind(),
        EndUserKind(),
        GrantKind(),
        RuleKind(),
    )
}


def kind_of(model: type) -> Kind[Any]:
    return next(kind for kind in KINDS.values() if kind.model is model)
