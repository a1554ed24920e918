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
# Further sorts are counted under their code alone, so memory and writes are bounded whatever the sender varies.
MAX_SORTS = 50


@dataclass(frozen=True)
class Sort:
    """What the refusals that are counted together have in common."""

    status: str
    code: str
    agent: str = ""
    capability: str = ""
    actor: str = ""


class Floods:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._window_start = timezone.now()
        self._stored: Counter[Sort] = Counter()
        self._counted: Counter[Sort] = Counter()
        self._times: dict[Sort, tuple[datetime, datetime]] = {}

    def admits(self, sort: Sort) -> bool:
        """Whether to store this one. If not, it has been counted."""
        now = timezone.now()
        with self._lock:
            if abs(now - self._window_start) >= WINDOW:
                self._window_start = now
                self._stored.clear()
            has_room = sort in self._stored or len(self._stored) < MAX_SORTS
            if has_room and self._stored[sort] < settings.REACH_REFUSALS_PER_MINUTE:
                self._stored[sort] += 1
                return True
            self._count(sort, 1, now, now)
            return False

    def flush_due(self) -> None:
        self.flush(timezone.now() - WINDOW)

    def flush(self, begun_before: datetime | None = None) -> None:
        with self._lock:
            due = [sort for sort, times in self._times.items() if begun_before is None or times[0] <= begun_before]
            taken = [(sort, self._counted.pop(sort), *self._times.pop(sort)) for sort in due]
        if not taken:
            return
        try:
            with transaction.atomic():
                for sort, count, first, last in taken:
                    detail = {"count": count, "first_at": timestamp(first), "last_at": timestamp(last)}
                    entries.record(Entry.Kind.FLOOD, detail=detail, **vars(sort))
        except Exception:
            with self._lock:
                for counted in taken:
                    self._count(*counted)
            raise

    def _count(self, sort: Sort, count: int, first: datetime, last: datetime) -> None:
        if sort not in self._counted and len(self._counted) >= MAX_SORTS:
            sort = Sort(sort.status, sort.code)
        known_first, known_last = self._times.get(sort, (first, last))
        self._counted[sort] += count
        self._times[sort] = min(first, known_first), max(last, known_last)


floods = Floods()
