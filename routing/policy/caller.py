"""The caller of a tool, and the decision on its call with the reasons for it."""

from dataclasses import dataclass

from registry.manifests.kinds.base import Document
from registry.models import Person
from registry.snapshot import AgentEntry, KeyEntry, RouteEntry, RuleEntry, UserEntry


@dataclass(frozen=True)
class TokenScope:
    """The limits that a task token or a personal key puts on its calls."""

    user_id: str
    purpose: str
    # None allows whatever the key allows.
    capabilities: frozenset[str] | None


@dataclass(frozen=True)
class Caller:
    agent: AgentEntry
    # None when a person asks what would happen.
    key: KeyEntry | None = None
    token: TokenScope | None = None
    user: UserEntry | None = None
    # For a console test: the person, and the definition that they are trying.
    console_test: tuple[Person, Document] | None = None


@dataclass(frozen=True)
class Decision:
    reasons: list[str]
    # The routes that the caller may take. With none, the call is denied and `code` says why.
    routes: tuple[RouteEntry, ...] = ()
    code: str = ""
    # Why a person must approve first. Empty if nobody need.
    holds: tuple[str, ...] = ()
    risk: int = 0
    # When the parameters are not known, the rules that cannot be decided without them.
    open_rules: tuple[RuleEntry, ...] = ()
