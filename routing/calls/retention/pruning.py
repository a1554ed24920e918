"""Removes what is old: reads and timelines after some days, and history with its payloads only if told to."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from audit.history.retention import Pruned, prune_entries
from audit.models import Entry
from routing.calls.duplicates import LONGEST_GUARD
from routing.calls.models import Call
from routing.calls.retention.tombstones import OPEN, first_ids, remove_calls

# On SQLite, calls wait for the write lock while a batch is removed.
BATCH = 100

_OUTCOMES = (Entry.Kind.CALL, Entry.Kind.RESOLUTION, Entry.Kind.LATE_OUTCOME)


@dataclass
class Removed:
    entries: Pruned
    reads: int = 0
    timelines: int = 0


def apply_retention(actor: str, past_damage: bool = False) -> Removed:
    removed = Removed(Pruned())
    before = _days_ago(settings.REACH_READ_DAYS)
    due = Call.objects.filter(timeline_pruned=False, created_at__lt=before, finished_at__lt=before)
    due = due.exclude(OPEN).exclude(resolved_at__gte=before).order_by("created_at")
    while ids := first_ids(due, BATCH):
        with transaction.atomic():
            calls = Call.objects.filter(pk__in=ids)
            removed.reads += remove_calls(first_ids(calls.filter(is_write=False, held=False), BATCH))
            calls.filter(took_effect_at__lt=timezone.now() - LONGEST_GUARD).update(duplicate_guard=None)
            removed.timelines += calls.update(timeline=[], timeline_pruned=True)
    if days := settings.REACH_HISTORY_DAYS:
        removed.entries = prune_entries(actor, _days_ago(days), _open_tasks, past_damage)
    return removed


def remove_calls_with_their_entries(position: int) -> None:
    """Remove the calls whose every outcome entry is about to be pruned."""
    outcomes = Entry.objects.filter(position__lte=position).values_list("task_id", "kind")
    going = {task_id for task_id, kind in outcomes if kind in _OUTCOMES}
    others = Entry.objects.filter(task_id__in=going).values_list("task_id", "kind", "position")
    staying = {task_id for task_id, kind, place in others if kind in _OUTCOMES and (place is None or place > position)}
    remove_calls(going - staying)


def _open_tasks(task_ids: list[str]) -> list[str]:
    return list(Call.objects.filter(OPEN, pk__in=task_ids).values_list("pk", flat=True))


def _days_ago(days: int) -> datetime:
    # A limit of thousands of years means "keep", and is beyond the calendar.
    return timezone.now() - timedelta(days=min(days, 365_000))
