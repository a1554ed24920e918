"""Finds the grants and rules that cover a capability, without trying the thousands that name another."""

import re
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from registry.compiled.access import GrantEntry, RuleEntry
from registry.compiled.capabilities import CapabilityEntry

E = TypeVar("E", GrantEntry, RuleEntry)

_WILDCARD = re.compile(r"[*?[]")
# The heading of those that have to be tried on every capability.
_ANY = ""


class _Filed(tuple[E, ...], Generic[E]):
    """Entries in their order, each also filed under what it can match."""

    def __init__(self, _entries: Iterable[E] = ()) -> None:
        places: dict[str, list[int]] = {}
        for place, entry in enumerate(self):
            places.setdefault(self._heading(entry), []).append(place)
        self._places: Mapping[str, list[int]] = places

    def _heading(self, entry: E) -> str:
        raise NotImplementedError

    def _under(self, *headings: str) -> list[E]:
        return [self[place] for place in sorted(place for each in headings for place in self._places.get(each, ()))]


class Grants(_Filed[GrantEntry]):
    def covering(self, service: str, capability: CapabilityEntry) -> list[GrantEntry]:
        near = self._under(_ANY, f"{service}/", f"{service}/{capability.name}", f"label:{capability.label}")
        return [grant for grant in near if grant.covers(service, capability)]

    def _heading(self, entry: GrantEntry) -> str:
        if entry.resource.startswith("label:") or not _WILDCARD.search(entry.resource):
            return entry.resource
        service = entry.resource.partition("/")[0]
        return _ANY if _WILDCARD.search(service) else f"{service}/"


class Rules(_Filed[RuleEntry]):
    def covering(self, capability: CapabilityEntry) -> list[RuleEntry]:
        return [rule for rule in self._under(_ANY, capability.name) if rule.covers(capability)]

    def _heading(self, entry: RuleEntry) -> str:
        return _ANY if _WILDCARD.search(entry.capability) else entry.capability
