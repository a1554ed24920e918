"""Keeps a flood of refused requests from filling the history: a few a minute are stored, and the rest counted."""

import threading
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from audit.history import entries
from audit.models import Entry
from reach_base.times import timestamp

WINDOW = timedelta(minutes=1)
FLUSH_SECONDS = 5
# Further groups are counted under their code alone, so memory and writes are bounded whatever the sender varies.
MAX_GROUPS = 50


@dataclass(frozen=True)
class Group:
    """What the refusals that are counted together have in common."""

    status: str
    code: str
    agent: str = ""
    capability: str = ""
    actor: str = ""


class Floods:
    """One process's counts of refusals."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._window_start = timezone.now()
        self._stored: Counter[Group] = Counter()
        self._counted: Counter[Group] = Counter()
        self._times: dict[Group, tuple[datetime, datetime]] = {}

    def admits(self, group: Group) -> bool:
        """Whether to store this refusal. If not, it has been counted."""
        now = timezone.now()
        with self._lock:
            if abs(now - self._window_start) >= WINDOW:
                self._window_start = now
                self._stored.clear()
            is_tracked = group in self._stored or len(self._stored) < MAX_GROUPS
            if is_tracked and self._stored[group] < settings.REACH_REFUSALS_PER_MINUTE:
                self._stored[group] += 1
                return True
            self._count(group, 1, now, now)
            return False

    def flush_due(self) -> None:
        self.flush(timezone.now() - WINDOW)

    def flush(self, begun_before: datetime | None = None) -> None:
        """Write the counts as entries: those begun before a time, or all. If that fails, they are kept."""
        with self._lock:
            due = [group for group, times in self._times.items() if begun_before is None or times[0] <= begun_before]
            taken = [(group, self._counted.pop(group), *self._times.pop(group)) for group in due]
        if not taken:
            return
        try:
            with transaction.atomic():
                for group, count, first, last in taken:
                    detail = {"count": count, "first_at": timestamp(first), "last_at": timestamp(last)}
                    entries.record(Entry.Kind.FLOOD, detail=detail, **vars(group))
        except Exception:
            with self._lock:
                for counted in taken:
                    self._count(*counted)
            raise

    def _count(self, group: Group, count: int, first: datetime, last: datetime) -> None:
        if group not in self._counted and len(self._counted) >= MAX_GROUPS:
            group = Group(group.status, group.code)
        known_first, known_last = self._times.get(group, (first, last))
        self._counted[group] += count
        self._times[group] = min(first, known_first), max(last, known_last)


floods = Floods()
