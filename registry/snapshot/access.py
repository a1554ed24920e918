"""Agents, keys, users, grants and rules as a snapshot holds them, and the lookup of those that cover a capability."""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, TypeVar

from django.utils import timezone

from reach_base.expressions import Condition, compiled
from registry import models
from registry.snapshot.capabilities import CapabilityEntry

_WILDCARD = re.compile(r"[*?[]")
# The index key of the entries that have to be tried on every capability.
_ANY = ""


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

    @cached_property
    def condition(self) -> Condition:
        return compiled(self.when)


E = TypeVar("E", GrantEntry, RuleEntry)


class _Indexed(tuple[E, ...], Generic[E]):
    """Entries in their order, with an index by what each can match, so that a lookup tries only a few."""

    def __init__(self, _entries: Iterable[E] = ()) -> None:
        positions: dict[str, list[int]] = {}
        for position, entry in enumerate(self):
            positions.setdefault(self._index_key(entry), []).append(position)
        self._positions: Mapping[str, list[int]] = positions

    def _index_key(self, entry: E) -> str:
        raise NotImplementedError

    def _at(self, *keys: str) -> list[E]:
        positions = sorted(position for key in keys for position in self._positions.get(key, ()))
        return [self[position] for position in positions]


class Grants(_Indexed[GrantEntry]):
    def covering(self, service: str, capability: CapabilityEntry) -> list[GrantEntry]:
        near = self._at(_ANY, f"{service}/", f"{service}/{capability.name}", f"label:{capability.label}")
        return [grant for grant in near if grant.covers(service, capability)]

    def _index_key(self, entry: GrantEntry) -> str:
        if entry.resource.startswith("label:") or not _WILDCARD.search(entry.resource):
            return entry.resource
        service = entry.resource.partition("/")[0]
        return _ANY if _WILDCARD.search(service) else f"{service}/"


class Rules(_Indexed[RuleEntry]):
    def covering(self, capability: CapabilityEntry) -> list[RuleEntry]:
        return [rule for rule in self._at(_ANY, capability.name) if rule.covers(capability)]

    def _index_key(self, entry: RuleEntry) -> str:
        return _ANY if _WILDCARD.search(entry.capability) else entry.capability
