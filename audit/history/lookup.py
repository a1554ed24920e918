"""Reads entries for people to see. Each says whether it passes its check, and is safe to show if it does not."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any

from django.db import models
from django.db.models import QuerySet

from audit.history import chain
from audit.history.faults import Place, faults_of
from audit.models import Entry
from reach_base.store import statements

# The kind given to an entry whose own is none that exists.
UNREADABLE = "unreadable"
# A time outside these is not one that a clock gave, and may overflow in another time zone.
EARLIEST, LATEST = datetime(1970, 1, 2, tzinfo=UTC), datetime(3000, 1, 1, tzinfo=UTC)
_FIELDS = {field.name: field for field in Entry._meta.concrete_fields if not field.primary_key}


def checked(entries: QuerySet[Entry]) -> list[Entry]:
    """Read entries and set `verified`, which is false if an entry's MAC, or its link to the one before, is wrong.

    In such an entry, each field that cannot be read, or holds a value of the wrong type, is blank.
    """
    batch = chain.read(entries)
    misplaced = _faulty_positions(batch)
    for row in batch:
        if row.entry:
            row.entry.verified = row.is_authentic and row.position not in misplaced
    return [row.entry if row.entry and row.entry.verified else salvaged_from(row) for row in batch]


def by_id(ids: Sequence[int]) -> dict[int, Entry]:
    """The checked entries with these ids, in that order, without those that are gone."""
    found = {entry.pk: entry for entry in checked(Entry.objects.filter(pk__in=ids))} if ids else {}
    return {entry_id: found[entry_id] for entry_id in ids if entry_id in found}


def outcomes_of(task_ids: Collection[str]) -> dict[str, Entry]:
    """The entry of each of these calls that has ended, by task id. If it has several, one that fails its check."""
    found = checked(Entry.objects.filter(task_id__in=task_ids, kind=Entry.Kind.CALL)) if task_ids else []
    return {entry.task_id: entry for entry in sorted(found, key=lambda entry: not entry.verified)}


def salvaged_from(row: chain.Stored) -> Entry:
    """An entry with whatever can be read of a row and is fit for its field. The other fields are blank."""
    values = vars(row.entry) if row.entry else _readable_fields(row.id, list(_FIELDS))
    fit = {name: value for name, value in values.items() if name in _FIELDS and _fits(_FIELDS[name], value)}
    if fit.get("kind") not in Entry.Kind.values:
        fit["kind"] = UNREADABLE
    return statements.new(Entry, id=row.id, **fit)


def _faulty_positions(batch: list[chain.Stored]) -> set[Any]:
    """The positions of the rows whose links are wrong. Of the row before each, only the link is read."""
    sealed = {row.position: row for row in batch if isinstance(row.position, int) and row.position > 0}
    faulty = {row.position for row in batch if row.position is not None and row.position not in sealed}
    if not sealed:
        return faulty
    before = Entry.objects.filter(position__in={position - 1 for position in sealed} - sealed.keys())
    keys = batch[0].keys
    for entry_id, position, link in before.values_list("pk", "position", "link"):
        sealed[position or 0] = chain.Stored(entry_id, position, str(link), None, keys)
    head = chain.current_head()
    start = Place(head.pruned_position, head.pruned_link) if chain.is_trusted(head) else Place(0, None)
    walked = [sealed[position] for position in sorted(sealed)]
    return faulty | {fault.position for fault in faults_of(walked, start, head)}


def _readable_fields(entry_id: int, names: list[str]) -> dict[str, Any]:
    """Read what can be read of a garbled row, by halving the fields until the bad ones stand alone."""
    try:
        return dict(Entry.objects.filter(pk=entry_id).values(*names).first() or {})
    except chain.GARBLED:
        if not (half := len(names) // 2):
            return {}
        return _readable_fields(entry_id, names[:half]) | _readable_fields(entry_id, names[half:])


def _fits(field: "models.Field[Any, Any]", value: Any) -> bool:
    if isinstance(field, models.DateTimeField):
        return isinstance(value, datetime) and value.tzinfo is not None and EARLIEST < value < LATEST
    if isinstance(field, models.IntegerField):
        return isinstance(value, int)
    if field.name == "approvers":
        return isinstance(value, list) and all(isinstance(name, str) for name in value)
    return isinstance(value, dict if field.name in ("detail", "summary") else str)
