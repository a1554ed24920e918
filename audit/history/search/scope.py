"""Which entries a person may read, and which values the filters offer them.

Roles, teams, agents and tools live above this package, so both answers come through hooks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from audit.models import Entry
from reach_base.wiring import not_wired

_ABOUT_CALLS = (Entry.Kind.CALL, Entry.Kind.DRY_RUN, *Entry.EVENT_KINDS)

# The filters that take names. Any text is accepted too, since the history outlives what it names.
NAMED = ("agent", "user", "capability", "service", "approver", "actor")
MAX_OFFERED = 50

# Set in `reach_site.wiring`.
known_values: Callable[[Any, str, str], list[str]] = not_wired


@dataclass(frozen=True)
class Scope:
    # Each service whose calls may be read, and when it was created. None is no limit.
    services: dict[str, datetime] | None

    def covers(self, entry: Entry) -> bool:
        if self.services is None:
            return True
        if entry.kind not in _ABOUT_CALLS or entry.service not in self.services:
            return False
        return is_since(entry, self.services[entry.service])


EVERYTHING = Scope(None)

# Set in `reach_site.wiring`.
scope_rule: Callable[[Any], Scope | None] = not_wired


def scope_of(person: Any) -> Scope | None:
    """What a person may read of the history, or None if nothing at all."""
    return scope_rule(person)


def is_since(entry: Entry, created_at: datetime) -> bool:
    """Whether an entry is about the service that was created then, and not an earlier one of the same name.

    A call to that earlier one may end, or be resolved, after the name has been taken again.
    """
    at = entry.at or entry.requested_at
    # A task id starts with its time in milliseconds.
    began_before = entry.task_id and entry.task_id[:12] <= f"{int(created_at.timestamp() * 1000):012x}"
    return bool(at) and at > created_at and not began_before


def choices_for(person: Any, name: str, text: str = "") -> list[str]:
    """The first values of a filter that contain `text` in any case, among those that the person may know of."""
    return known_values(person, name, text)
