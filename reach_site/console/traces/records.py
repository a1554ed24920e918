"""Reads the calls and refusals of a trace that a person may see, and their steps. No payload is decrypted."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from audit.history import chain, lookup
from audit.history.search.scope import Scope
from audit.models import Entry
from reach_base.problems import printable
from registry.snapshot import Snapshot
from routing.calls.models import Call
from routing.calls.states import Status
from routing.calls.timeline import wait_of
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

# A job may have been polled a hundred times. The middle of such a timeline becomes one step.
MAX_SPANS = 30

# Each kind's label, and how it is drawn. Only `work` and `event` keep the time scale from being compressed.
_SPANS = {
    "approval": (gettext_lazy("Waiting for approval"), "person"),
    "queue": (gettext_lazy("In the queue"), "idle"),
    "slot": (gettext_lazy("Waiting for a slot"), "idle"),
    "login": (gettext_lazy("Logging in"), "work"),
    "attempt": (gettext_lazy("Attempt"), "work"),
    "poll": (gettext_lazy("Asking after the job"), "work"),
    "backoff": (gettext_lazy("Pause before a retry"), "idle"),
    "held_back": (gettext_lazy("Held back"), "event"),
    "paused": (gettext_lazy("Paused"), "event"),
    "fallback": (gettext_lazy("Fallback"), "work"),
    "steps": (gettext_lazy("Running its steps"), "idle"),
    "omitted": (gettext_lazy("Later steps were not recorded"), "event"),
}


@dataclass
class Item:
    """A call, or a request that never became one. Keys sort by time."""

    key: str
    agent: str
    entry_ids: list[int] = field(default_factory=list)
    is_search: bool = False


@dataclass(frozen=True)
class Record:
    """The call row and the history entries that are still kept for an item."""

    item: Item
    # None once it has been pruned or erased, and for a request that was not accepted.
    call: Call | None
    entries: list[Entry]
    # How many more entries it has, which fail their check and are not to be believed.
    altered: int


def list_trace(trace_id: str, scope: Scope) -> tuple[list[Item], int | None]:
    """List a trace's items, oldest first, and give the number of entries that were read if there are more.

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
    return [items[key] for key in sorted(items)], MAX_ENTRIES if len(stored) > MAX_ENTRIES else None


def read_records(items: list[Item], scope: Scope) -> list[Record]:
    calls = calls_in(scope).defer(*_ENCRYPTED).in_bulk([item.key for item in items])
    ids = [entry_id for item in items for entry_id in item.entry_ids]
    stored: dict[int, Entry] = {}
    for start in range(0, len(ids), _IDS_A_READ):
        stored |= lookup.by_id(ids[start : start + _IDS_A_READ])
    records = []
    for item in items:
        rows = [stored[entry_id] for entry_id in item.entry_ids if entry_id in stored]
        believed = [entry for entry in rows if entry.verified]
        records.append(Record(item, calls.get(item.key), believed, len(rows) - len(believed)))
    return records


@dataclass(frozen=True)
class Step:
    label: str
    style: str
    start: datetime
    length: timedelta = timedelta()
    note: str = ""
    failed: bool = False
    # Milliseconds of connect, wait and transfer, where the driver measured them.
    phases: tuple[int, ...] = ()
    is_open: bool = False

    @property
    def end(self) -> datetime:
        return self.start + self.length


def steps_of(record: Record, scope: Scope, snapshot: Snapshot) -> list[Step]:
    """Return a record's steps in the order of time."""
    call, moments = record.call, []
    spans = _collapse_middle(list(_spans(call, scope))) if call else []
    if call and not call.finished:
        spans.append(_current_wait(call, spans, snapshot))
    for entry in record.entries:
        if entry.kind != Entry.Kind.CALL:
            moments.append(_entry_step(entry))
            continue
        spans = spans or list(_spans_from_entry(entry))
        if entry.status != Status.SUCCESS:
            moments.append(_outcome_step(entry))
    # Not sorted: times are rounded, and would sometimes put a span before the one it followed.
    return list(heapq.merge(spans, moments, key=lambda step: step.start))


def _spans(call: Call, scope: Scope) -> Iterator[Step]:
    attempts = 0
    for span in call.timeline:
        label, style = _SPANS.get(span["kind"], (span["kind"], "work"))
        start, length = call.created_at + _ms(span["at"]), _ms(span["ms"])
        if span["kind"] == "attempt":
            attempts += 1
            label = f"{label} {attempts}"
        service, outcome = span.get("service", ""), span.get("outcome", "")
        if scope.services is not None and service and service not in scope.services:
            yield Step(str(label), style, start, length, _("another team's service"))
        elif span["kind"] == "paused":
            # What was paused may be another team's service.
            yield Step(str(label), style, start, note=outcome if scope.services is None else "")
        else:
            note = ": ".join(filter(None, (service, outcome)))
            yield Step(str(label), style, start, length, note, outcome not in ("", "success"), _phases(span))


def _phases(span: dict[str, Any]) -> tuple[int, ...]:
    """Return an attempt's milliseconds of connecting, waiting and transfer, if the driver measured them."""
    if "connect_ms" not in span and "transfer_ms" not in span:
        return ()
    connect, transfer = span.get("connect_ms", 0), span.get("transfer_ms", 0)
    return connect, max(0, span["ms"] - connect - transfer), transfer


def _collapse_middle(steps: list[Step]) -> list[Step]:
    if len(steps) <= MAX_SPANS:
        return steps
    kept = MAX_SPANS // 2 - 1
    middle = steps[kept:-kept]
    label = ngettext("%d more step", "%d more steps", len(middle)) % len(middle)
    failures = sum(step.failed for step in middle)
    note = _("%d of them failed") % failures if failures else ""
    return [*steps[:kept], Step(label, "idle", middle[0].start, middle[-1].end - middle[0].start, note), *steps[-kept:]]


def _current_wait(call: Call, steps: list[Step], snapshot: Snapshot) -> Step:
    start = max((step.end for step in steps), default=call.created_at)
    style = {Status.AWAITING_APPROVAL: "person", Status.RUNNING: "work"}.get(Status(call.status), "idle")
    length = max(timedelta(), timezone.now() - start)
    return Step(_("Still waiting for"), style, start, length, wait_of(call, snapshot).what, is_open=True)


def _spans_from_entry(entry: Entry) -> Iterator[Step]:
    """Yield rough steps for a call whose timeline is gone, from its entry's end time and duration and its id."""
    accepted = datetime.fromtimestamp(int((entry.task_id or entry.uid)[:12], 16) / 1000, UTC)
    ran = _ms(entry.duration_ms or 0)
    # The id's millisecond and the commit leave a small gap in every call.
    if (waited := entry.at - ran - accepted) > _ms(50):
        label, style = (_("Approval and queue"), "person") if entry.approvers else (_("Waiting"), "idle")
        yield Step(label, style, accepted, waited)
    if entry.duration_ms is not None:
        note = ngettext("%d attempt", "%d attempts", entry.attempts) % entry.attempts
        yield Step(_("Running"), "work", entry.at - ran, ran, note, bool(entry.code))


def _outcome_step(entry: Entry) -> Step:
    label = _("Ended by %(person)s") % {"person": entry.actor} if entry.actor else _("Ended")
    return Step(label, "event", entry.at, note=entry.code or entry.status, failed=bool(entry.code))


def _entry_step(entry: Entry) -> Step:
    who, note = {"person": entry.actor}, entry.summary.get("note") or ""
    note = str(note["shortened"]) if isinstance(note, dict) else note
    if entry.kind == Entry.Kind.VOTE:
        approved = entry.status == "approved"
        label = _("Approved by %(person)s") if approved else _("Rejected by %(person)s")
        return Step(label % who, "event", entry.at, note=note, failed=not approved)
    if entry.kind == Entry.Kind.SEARCH:
        took, asked = _ms(entry.duration_ms or 0), entry.summary.get("query", "")
        note = printable(asked["shortened"] if isinstance(asked, dict) else asked)
        return Step(_("Searching"), "work", entry.at - took, took, note, entry.status == "no_fit")
    if entry.kind == Entry.Kind.RESOLUTION:
        note = ": ".join(filter(None, (str(Call.Resolution(entry.status).label), note)))
        return Step(_("Resolved by %(person)s") % who, "event", entry.at, note=note)
    return Step(entry.get_kind_display(), "event", entry.at, note=entry.code or entry.status, failed=bool(entry.code))


def _ms(count: int) -> timedelta:
    return timedelta(milliseconds=count)
