"""Finds the calls and refusals of a trace that a person may read. No call's payload is decrypted."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import chain as joined

from audit.history import chain, lookup
from audit.history.search.scope import Scope
from audit.models import Entry
from routing.calls.models import Call
from routing.calls.visibility import calls_in, unfinished

# Any agent can add to any trace without end. This is several entries for each of 10,000 calls.
MAX_ENTRIES = 50_000

_KINDS = (
    *(Entry.Kind.CALL, Entry.Kind.REFUSAL, Entry.Kind.DRY_RUN, Entry.Kind.SEARCH),
    *(Entry.Kind.VOTE, Entry.Kind.LATE_OUTCOME, Entry.Kind.RESOLUTION),
)
_LISTING_COLUMNS = ("uid", "at", "kind", "agent", "service", "task_id")
_ENCRYPTED = ("encrypted_request", "encrypted_outcome", "encrypted_full_result")
# SQLite limits the number of values in one query.
_IDS_A_READ = 500


@dataclass
class Item:
    """A call, or a request that never became one. Keys sort by time."""

    key: str
    agent: str
    entry_ids: list[int] = field(default_factory=list)
    is_search: bool = False


@dataclass(frozen=True)
class Listing:
    # Oldest first.
    items: list[Item]
    # How many entries were read, if there are more.
    cut_at: int | None

    @property
    def agents(self) -> list[tuple[str, int]]:
        return list(Counter(item.agent for item in self.items).items())


@dataclass(frozen=True)
class Record:
    """The call row and the history entries that are still kept for an item."""

    item: Item
    # None once it has been pruned or erased, and for a request that was not accepted.
    call: Call | None
    entries: list[Entry]
    # How many more entries it has, which fail their check and are not to be believed.
    altered: int


def list_trace(trace_id: str, scope: Scope) -> Listing:
    """List a trace's items, oldest first.

    Finished calls are found through their history entries, since an index of calls by trace would slow every call.
    """
    # These first: a call that ends between the two queries is then in both, rather than in neither.
    running = unfinished(calls_in(scope)).filter(trace_id=trace_id).values_list("pk", "agent")
    items = {task_id: Item(task_id, agent) for task_id, agent in running[:MAX_ENTRIES]}
    entries = Entry.objects.filter(trace_id=trace_id, kind__in=_KINDS)
    if scope.services is not None:
        entries = entries.filter(service__in=scope.services)
    stored = chain.read(entries.order_by("pk")[: MAX_ENTRIES + 1], _LISTING_COLUMNS)
    for row in stored[:MAX_ENTRIES]:
        entry = lookup.salvaged_from(row)
        if entry.task_id or entry.uid:
            if scope.covers(entry):
                key = entry.task_id or entry.uid
                item = items.setdefault(key, Item(key, entry.agent, is_search=entry.kind == Entry.Kind.SEARCH))
                item.entry_ids.append(row.id)
        elif scope.services is None:
            items[f"unreadable-{row.id}"] = Item(f"unreadable-{row.id}", "", [row.id])
    return Listing([items[key] for key in sorted(items)], MAX_ENTRIES if len(stored) > MAX_ENTRIES else None)


def read_records(items: list[Item], scope: Scope) -> list[Record]:
    calls = calls_in(scope).defer(*_ENCRYPTED).in_bulk([item.key for item in items])
    ids = list(joined.from_iterable(item.entry_ids for item in items))
    stored: dict[int, Entry] = {}
    for start in range(0, len(ids), _IDS_A_READ):
        stored |= lookup.by_id(ids[start : start + _IDS_A_READ])
    records = []
    for item in items:
        rows = [stored[entry_id] for entry_id in item.entry_ids if entry_id in stored]
        believed = [entry for entry in rows if entry.verified]
        records.append(Record(item, calls.get(item.key), believed, len(rows) - len(believed)))
    return records
