"""Erases one end user from the history and the calls. If it is interrupted, running it again finishes the work."""

from dataclasses import dataclass
from typing import Any

from django.db import transaction

from audit.history import entries
from audit.history.retention import ERASED, erase_entries
from audit.models import Entry
from reach_base import exact_json
from reach_base.problems import InvalidInput, Problem, raise_if_any
from reach_base.schemas import Schema
from registry.roles import Author
from registry.user_mentions import change_without, configuration_naming
from routing.calls.models import Call
from routing.calls.request import ID
from routing.calls.retention.tombstones import OPEN, first_ids, remove_calls
from routing.files.models import StoredFile
from routing.files.writing import remove_files

# On SQLite, calls wait for the write lock while a batch is removed.
BATCH = 100
MAX_TASKS_NAMED = 10


@dataclass(frozen=True)
class Erased:
    entries: int
    calls: int
    # Removing a denial or a disabled user would widen access, so these are left for a person to remove.
    still_named_by: list[str]


def erase_user(author: Author, user_id: str) -> Erased:
    author.require_admin()
    problems = exact_json.value_problems(user_id) or Schema(ID).problems(user_id)
    raise_if_any(problem.under("user_id") for problem in problems)
    calls = Call.objects.filter(user=user_id)
    if open_tasks := first_ids(calls.filter(OPEN), MAX_TASKS_NAMED):
        message = f"has calls that must first end, be cancelled or be resolved: {', '.join(open_tasks)}"
        raise InvalidInput(Problem("user_id", message))
    # First, so that nothing is ever erased unrecorded.
    with transaction.atomic():
        entries.record(Entry.Kind.ERASURE, actor=author.name, subject="an end user")
    call_count = _remove_calls_of(user_id)
    remove_files(StoredFile.objects.filter(user=user_id))
    entry_count = erase_entries(Entry.objects.filter(user=user_id), _forget_user)
    mentioning = Entry.objects.filter(kind__in=(Entry.Kind.CHANGE, Entry.Kind.EXPORT))
    entry_count += erase_entries(mentioning, lambda entry: _forget_mentions(entry, user_id))
    return Erased(entry_count, call_count, configuration_naming(user_id))


def _remove_calls_of(user_id: str) -> int:
    count, after = 0, ""
    while ids := first_ids(Call.objects.filter(user=user_id, pk__gt=after).order_by("pk"), BATCH):
        with transaction.atomic():
            count += remove_calls(ids)
        after = ids[-1]
    return count


def _forget_user(entry: Entry) -> bool:
    entry.user, entry.summary = "", {}
    return True


def _forget_mentions(entry: Entry, user_id: str) -> bool:
    before = entry.subject, entry.detail, entry.summary
    if entry.kind == Entry.Kind.CHANGE:
        entry.subject, entry.detail = change_without(user_id, entry.subject, entry.detail)
    else:  # An export records its filters.
        entry.detail, entry.summary = _without(entry.detail, user_id), _without(entry.summary, user_id)
    return before != (entry.subject, entry.detail, entry.summary)


def _without(value: Any, user_id: str) -> Any:
    if isinstance(value, dict):
        return {key: _without(item, user_id) for key, item in value.items()}
    if isinstance(value, list):
        return [_without(item, user_id) for item in value]
    return ERASED if value == user_id else value
