import fnmatch
import re
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from django.utils import timezone

from reach_base.conditions import Condition, compiled
from registry import models
from registry.compiled.capabilities import CapabilityEntry


@dataclass(frozen=True)
class AgentEntry:
    id: int
    name: str
    type: str
    enabled: bool
    requires_user: bool
    rate_limit: dict[str, Any] | None

    @classmethod
    def of(cls, row: models.Agent) -> "AgentEntry":
        return cls(row.pk, row.name, row.type, row.enabled, row.requires_user, row.rate_limit)

    @property
    def subjects(self) -> tuple[str, ...]:
        """The names by which grants and mappings can mean this agent, most specific first."""
        return self.name, f"type:{self.type}", "*"


@dataclass(frozen=True)
class UserEntry:
    """An end user. One who is not registered has only the defaults."""

    id: str
    groups: tuple[str, ...] = ()
    level: int = 1
    enabled: bool = True

    @classmethod
    def of(cls, row: models.EndUser) -> "UserEntry":
        enabled = row.enabled and (row.person is None or row.person.is_active)
        return cls(row.user_id, tuple(row.groups), row.level, enabled)

    @property
    def subjects(self) -> tuple[str, ...]:
        return f"user:{self.id}", *(f"group:{group}" for group in sorted(self.groups))


@dataclass(frozen=True)
class KeyEntry:
    id: int
    digest: str
    agent: AgentEntry
    expires_at: datetime | None
    # The end user whom a personal key fixes.
    user_id: str = ""

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


@dataclass(frozen=True)
class GrantEntry:
    text: str
    allows: bool
    action: str
    resource: str

    @classmethod
    def of(cls, row: models.Grant) -> "GrantEntry":
        return cls(str(row), row.effect == models.Grant.Effect.ALLOW, row.action, row.resource)

    def covers(self, service: str, capability: CapabilityEntry) -> bool:
        if self.action not in ("*", capability.action):
            return False
        if self.resource.startswith("label:"):
            return self.resource == f"label:{capability.label}"
        return bool(self._pattern.match(f"{service}/{capability.name}"))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(fnmatch.translate(self.resource))


@dataclass(frozen=True)
class RuleEntry:
    name: str
    description: str
    capability: str
    when: str
    denies: bool

    @classmethod
    def of(cls, row: models.Rule) -> "RuleEntry":
        return cls(row.name, row.description, row.capability, row.when, row.effect == models.Rule.Effect.DENY)

    def covers(self, capability: CapabilityEntry) -> bool:
        return fnmatch.fnmatchcase(capability.name, self.capability)

    @property
    def condition(self) -> Condition:
        return compiled(self.when)
