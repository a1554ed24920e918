"""The sections of a manifest, in the order they are written: each may refer to those before it."""

from typing import Any

from registry.kinds.agents import AgentKind
from registry.kinds.base import Kind
from registry.kinds.capabilities import CapabilityKind
from registry.kinds.channels import ChannelKind
from registry.kinds.credentials import CredentialKind
from registry.kinds.end_users import EndUserKind
from registry.kinds.grants import GrantKind
from registry.kinds.rules import RuleKind
from registry.kinds.services import ServiceKind
from registry.kinds.teams import TeamKind
from registry.kinds.workflows import WorkflowKind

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
