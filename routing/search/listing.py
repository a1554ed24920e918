"""The tools that a caller is shown. Everything that lists, ranks or routes starts here."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Generic, TypeVar

from registry.models import Capability
from registry.snapshot import CapabilityEntry, Snapshot
from routing.calls.errors import forbidden
from routing.policy.access import caller_denial, decide, outside_token, usable_capabilities
from routing.policy.caller import Caller

T = TypeVar("T")

REMEMBERED = 128


@dataclass(frozen=True, eq=False)
class Permitted:
    """The tools that a caller may use. It stays the same object while that holds, so what is derived can be kept."""

    snapshot: Snapshot
    # By name.
    tools: list[CapabilityEntry]

    @cached_property
    def with_triggers(self) -> list[CapabilityEntry]:
        return [tool for tool in self.tools if tool.triggers]


@dataclass(frozen=True)
class CacheKey(Generic[T]):
    """Lets a cached function be given a subject, and share its result among all subjects with the same `value`."""

    value: Hashable
    subject: T = field(compare=False)


class _Lists:
    """Remembers one snapshot's lists, since deciding on ten thousand tools takes far longer than ranking them."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._granted = lru_cache(REMEMBERED)(self._granted_to)
        self._narrowed = lru_cache(REMEMBERED)(self._narrowed_for)

    def of(self, caller: Caller, tags: frozenset[str]) -> Permitted:
        # Grants and credentials treat most of an agent's users alike.
        subjects = self.snapshot.known_subjects(caller.user)
        granted = self._granted(CacheKey((caller.agent.name, subjects), replace(caller, token=None)))
        covered = caller.token and caller.token.capabilities
        return granted if covered is None and not tags else self._narrowed(granted, CacheKey(covered, caller), tags)

    def _granted_to(self, key: CacheKey[Caller]) -> Permitted:
        return Permitted(self.snapshot, usable_capabilities(self.snapshot, key.subject))

    def _narrowed_for(self, granted: Permitted, key: CacheKey[Caller], tags: frozenset[str]) -> Permitted:
        tools = (tool for tool in granted.tools if _is_tagged(tool, tags))
        covered = (tool for tool in tools if not outside_token(key.subject, tool.name))
        # A token must cover a workflow's steps too.
        usable = [tool for tool in covered if not tool.flow or decide(self.snapshot, key.subject, tool).routes]
        return Permitted(self.snapshot, usable)


_lists = _Lists(Snapshot())


def permitted(snapshot: Snapshot, caller: Caller, tags: Collection[str] = ()) -> Permitted:
    """The caller's tools that have any of the tags. Raises a `Refusal` for a caller who may use nothing at all."""
    global _lists
    if denial := caller_denial(caller):
        raise forbidden(denial)
    if (lists := _lists).snapshot is not snapshot:
        lists = _lists = _Lists(snapshot)
    return lists.of(caller, _folded(tags))


def all_tools(snapshot: Snapshot, caller: Caller, tags: Collection[str] = ()) -> list[CapabilityEntry]:
    return list(permitted(snapshot, caller, tags).tools)


def in_shadow(snapshot: Snapshot, caller: Caller, tags: Collection[str] = ()) -> list[CapabilityEntry]:
    """The shadow tools that the caller would be shown if they were active. For people only."""
    shadows = (tool for tool in snapshot.capabilities.values() if tool.state == Capability.State.SHADOW)
    return [tool for tool in shadows if _is_tagged(tool, _folded(tags)) and decide(snapshot, caller, tool).routes]


def _folded(tags: Collection[str]) -> frozenset[str]:
    return frozenset(map(str.casefold, tags))


def _is_tagged(tool: CapabilityEntry, tags: frozenset[str]) -> bool:
    return not tags or not tags.isdisjoint(map(str.casefold, tool.tags))
