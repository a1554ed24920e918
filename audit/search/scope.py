"""Which entries a person may read. Roles and teams live above this package, which registers the rule."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Max

from audit.models import Entry

_ABOUT_CALLS = (Entry.Kind.CALL, Entry.Kind.DRY_RUN, Entry.Kind.LATE_OUTCOME, Entry.Kind.RESOLUTION, Entry.Kind.VOTE)


@dataclass(frozen=True)
class Scope:
    # Each service whose calls may be read, and when an earlier one of that name was deleted. None is no limit.
    services: dict[str, datetime | None] | None

    def covers(self, entry: Entry) -> bool:
        if self.services is None:
            return True
        if entry.kind not in _ABOUT_CALLS or entry.service not in self.services:
            return False
        freed = self.services[entry.service]
        # A call to the earlier service may end, or be resolved, after its name has been taken again.
        return freed is None or (entry.at > freed and not _began_before(entry.task_id, freed))


EVERYTHING = Scope(None)

_rules: list[Callable[[Any], Scope | None]] = []


def register_scope(rule: Callable[[Any], Scope | None]) -> None:
    _rules[:] = [rule]


def scope_of(person: Any) -> Scope | None:
    """None for someone who may not read the history at all."""
    return _rules[0](person)


def calls_to(services: Iterable[str]) -> Scope:
    """Entries name a service as text, so its calls are those since the name was last freed.

    Pruning takes the oldest entries first: when a deletion's entry has gone, so have the calls before it.
    """
    subjects = {f"service {name}": name for name in services}
    deletions = Entry.objects.filter(kind=Entry.Kind.CHANGE, status="deleted", subject__in=subjects)
    freed = dict(deletions.values_list("subject").annotate(Max("at")))
    return Scope({name: freed.get(subject) for subject, name in subjects.items()})


def _began_before(task_id: str, moment: datetime) -> bool:
    """A task id starts with its time in milliseconds."""
    return bool(task_id) and task_id[:12] <= f"{int(moment.timestamp() * 1000):012x}"
