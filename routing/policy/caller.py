"""Who is asking."""

from dataclasses import dataclass

from registry.compiled import AgentEntry, KeyEntry, UserEntry
from registry.kinds.base import Document
from registry.models import Person


@dataclass(frozen=True)
class TokenScope:
    """What a task token or a personal key fixes."""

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
    trial: tuple[Person, Document] | None = None
