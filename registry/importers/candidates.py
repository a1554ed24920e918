"""Works out which capability each operation would become, merging a later import's changes with the owner's edits."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import chain
from typing import Any

from reach_base.exact_json import same
from reach_base.problems import Problem, join_path, printable
from registry.adapters import adapter_class
from registry.changes import ABSENT, changed_fields
from registry.importers.formats import FORMATS, Format
from registry.importers.names import Names
from registry.importers.operations import Description, Operation
from registry.importers.paging import paging_in_words
from registry.importers.prose import MAX_DESCRIPTION_LENGTH, one_line
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document, Kind
from registry.manifests.kinds.capabilities import endpoint_problems
from registry.models import Capability, ImportedOperation, Proposal, Route
from registry.proposals import entries
from registry.proposals.entries import open_proposals
from registry.proposals.scope import Scope
from registry.roles import Author

CAPABILITIES = KINDS["capabilities"]
MAX_TAGS = 10
MAX_TAG_LENGTH = 64

# These only make sense together.
_REQUEST = ("input_schema", "endpoint_config", "action")
_UNORDERED = ("required", "tags")


def draft_of(operation: Operation, service: str, adapter: str) -> Document:
    """Build the fields of an entry that a description decides. All others belong to the owner."""
    request = {"method": operation.method, "path": operation.path} if FORMATS[adapter].has_paths else {}
    endpoint = request | operation.endpoint
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[_.-]", " ", operation.identifier).strip().capitalize()
    call = f"{operation.method} {operation.path}"
    stand_in = f"{words} ({call})" if words and request else words or call
    tags = dict.fromkeys(one_line(tag)[:MAX_TAG_LENGTH] for tag in operation.tags)
    return {
        "description": operation.description or one_line(stand_in)[:MAX_DESCRIPTION_LENGTH],
        "tags": list(filter(None, tags))[:MAX_TAGS],
        "action": adapter_class(adapter).default_action(endpoint),
        "input_schema": operation.input_schema,
        "endpoint_config": {"service": service, **endpoint},
    }


def entry_problem(entry: Document, adapter: str) -> Problem | None:
    """Return the first problem that saving the entry would have, as far as can be told without the database."""
    problems = CAPABILITIES.problems(entry)
    if not problems and isinstance(route := entry["endpoint_config"], dict):
        fields = adapter_class(adapter).endpoint_schema["properties"]
        endpoint = {name: value for name, value in route.items() if name in fields}
        problems = endpoint_problems(adapter, endpoint, entry["input_schema"])
    return next(iter(problems), None)


@dataclass(frozen=True)
class Conflict:
    field: str
    kept: str
    source: str


def merge(base: Document | None, current: Document, draft: Document, form: Format) -> tuple[Document, list[Conflict]]:
    """Merge the source's changes since `base` into the current entry. With no base, every difference is a conflict."""
    current = _with_source_fields(current, draft, form)
    ours = {name: current[name] for name in draft}
    if base is None:
        return current, _conflicts(ours, draft)
    base = _with_source_fields(base, draft, form)
    conflicts: list[Conflict] = []
    merged = current | _merged(base, ours, draft, "", conflicts)
    if not any(conflict.field.startswith("endpoint_config") for conflict in conflicts):
        merged |= _consistent_request(merged, current, draft, form)
        if same(merged, current) or not entry_problem(merged, form.adapter):
            return merged, conflicts
    # Half of each side's request might not work, or might send a value to the wrong place.
    kept = {name: current[name] for name in _REQUEST}
    changed = [f"{field}." for field, _, _ in changed_fields(base, draft)]
    held_back = [
        conflict
        for conflict in _conflicts(kept, {name: draft[name] for name in _REQUEST})
        if any(field.startswith(f"{conflict.field}.") or conflict.field.startswith(field) for field in changed)
    ]
    return merged | kept, list(dict.fromkeys([*conflicts, *held_back]))


def _with_source_fields(entry: Document, draft: Document, form: Format) -> Document:
    """Copy in the fields that always follow the source, for each route that is the draft's operation."""
    source, routes = draft["endpoint_config"], entry["endpoint_config"]
    followed = {name: source[name] for name in form.source_fields if name in source}

    def updated(route: Document) -> Document:
        alike = all(route.get(name) == source.get(name) for name in ("service", *form.identity_fields))
        return route | followed if alike else route

    return entry | {"endpoint_config": updated(routes) if isinstance(routes, dict) else list(map(updated, routes))}


def _merged(base: Any, ours: Any, theirs: Any, path: str, conflicts: list[Conflict]) -> Any:
    """Merge one value three ways. Where both sides have changed it, keep ours and add to `conflicts`."""
    if _equal(base, theirs) or _equal(ours, theirs):
        return ours
    if _equal(base, ours):
        return theirs
    if isinstance(ours, dict) and isinstance(theirs, dict):
        earlier = base if isinstance(base, dict) else {}
        fields = {}
        for name in ours | theirs:
            before, mine, new = (side.get(name, ABSENT) for side in (earlier, ours, theirs))
            fields[name] = _merged(before, mine, new, join_path(path, printable(name)), conflicts)
        return {name: value for name, value in fields.items() if value is not ABSENT}
    sides: list[Any] = [[] if side is ABSENT else side for side in (base, ours, theirs)]
    if path.rpartition(".")[2] in _UNORDERED and all(isinstance(side, list) for side in sides):
        before, mine, new = sides
        kept = [item for item in mine if item in new or item not in before]
        return kept + [item for item in new if item not in before and item not in kept]
    # Wrapped, so that a missing value reads as not set.
    kept_value, source_value = ({} if side is ABSENT else {"": side} for side in (ours, theirs))
    conflicts += _conflicts(kept_value, source_value, path)
    return ours


def _equal(one: Any, other: Any) -> bool:
    return one is other or same(one, other)


def _conflicts(ours: Document, theirs: Document, path: str = "") -> list[Conflict]:
    return [Conflict(*difference) for difference in changed_fields(ours, theirs, path)]


def _consistent_request(merged: Document, current: Document, draft: Document, form: Format) -> Document:
    """Return the endpoint and action, corrected where a field-by-field merge would have left them wrong."""
    route, before = merged["endpoint_config"], current["endpoint_config"]
    if not isinstance(route, dict):
        return {}
    # A parameter that the source dropped and the owner keeps must go where it went before.
    dropped = merged["input_schema"].get("properties", {}).keys() - draft["input_schema"].get("properties", {}).keys()
    places = before.get("params", {}) if form.has_paths else {}
    if kept := {name: place for name, place in places.items() if name in dropped}:
        route = route | {"params": route.get("params", {}) | kept}
    # Someone's word that a POST only reads does not cover the operation that replaces it.
    moved = any(route.get(name) != before.get(name) for name in form.identity_fields)
    unproven = moved and merged["action"] == "read" and adapter_class(form.adapter).default_action(route) != "read"
    return {"endpoint_config": route, "action": "write" if unproven else merged["action"]}


class WorkingEntries:
    """The registry as an author works on it: for an owner, the live entries with their open proposals applied."""

    def __init__(self, author: Author) -> None:
        self.scope = Scope(author.person) if author.person and not author.is_admin else None
        self.waiting = self.scope.waiting if self.scope else {}

    def entries(self, kind: Kind[Any], names: Iterable[str]) -> dict[str, Document]:
        """Return the entries by name. A write replaces the open proposal of its name, so it has to start from these."""
        keys = [(kind.section, name) for name in names]
        rows, found = entries.live_rows(keys), {}
        for key in keys:
            live = entries.entry_of(kind, rows.get(key))
            if entry := (entries.merged_entry(self.waiting[key], live) if key in self.waiting else None) or live:
                found[key[1]] = entry
        return found

    def is_foreign(self, kind: Kind[Any], name: str, entry: Document | None) -> bool:
        return bool(self.scope and self.scope.is_foreign(kind, name, entry))


class Standing(StrEnum):
    NEW = "new"
    UNCHANGED = "unchanged"
    CHANGED = "changed"
    GONE = "gone"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Candidate:
    """What importing one operation would do."""

    # Such as `GET /orders/{id}`. Operations are chosen by it.
    key: str
    standing: Standing
    name: str = ""
    alias: str = ""
    # Why it was skipped.
    reason: str = ""
    notes: list[str] = field(default_factory=list)
    # The manifest entry that importing would write, and the one that is there now.
    entry: Document = field(default_factory=dict)
    current: Document | None = None
    conflicts: list[Conflict] = field(default_factory=list)
    # The source's own draft, now and as of the last import.
    draft: Document = field(default_factory=dict)
    base: Document | None = None
    # Whether the source says that it only reads. It is a write until a person accepts that.
    offered_as_read: bool = False

    def as_read(self) -> "Candidate":
        """Accept the source's word, if it has given it, that this only reads."""
        if not self.offered_as_read:
            return self
        standing = Standing.NEW if self.current is None else Standing.CHANGED
        return replace(self, standing=standing, entry=self.entry | {"action": "read"}, offered_as_read=False)

    @property
    def paging(self) -> str:
        """How the import would have its pages followed, in words."""
        route = self.entry.get("endpoint_config")
        return paging_in_words(route) if isinstance(route, dict) and "pages" in self.draft["endpoint_config"] else ""


class Planner:
    """Makes the candidates of one import, giving each new operation a free name."""

    def __init__(
        self, working: WorkingEntries, service: str, form: Format, description: Description, address: str
    ) -> None:
        self._format = form
        self._working, self._service, self._title = working, service, description.title
        # Choosing another of the description's servers as the base URL imports that server's operations.
        servers = {operation.server for operation in description.operations}
        self._server = address if address and address in servers else description.base_url
        self._names = Names(description.operations, service)
        in_service = set(Route.objects.filter(service__name=service).values_list("capability__name", flat=True))
        live = set(Capability.objects.values_list("name", flat=True))
        proposed = dict(open_proposals().filter(section=CAPABILITIES.section).values_list("name", "services"))
        in_service |= {name for name, services in proposed.items() if service in services}
        self._current = working.entries(CAPABILITIES, in_service)
        # A name that has since passed to another service's capability is no longer ours.
        elsewhere = (live | proposed.keys()) - in_service
        records = ImportedOperation.objects.filter(service=service).select_related("proposal")
        self._records = [record for record in records if record.capability not in elsewhere]
        self._matched = matched_records(description, self._records)
        self._recorded = {record.capability for record in self._records}
        self._taken = {*live, *proposed, *(record.capability for record in self._matched.values())}

    def candidate(self, operation: Operation) -> Candidate:
        record = self._matched.get(operation.key)
        skipped = Candidate(operation.key, Standing.SKIPPED, record.capability if record else "")
        if operation.skipped:
            return replace(skipped, reason=f"it {operation.skipped}")
        if not self._is_served(operation.server):
            return replace(skipped, reason="it is on another server; import it into a service with that base URL")
        if record and (route := self._own_route(self._current.get(record.capability))):
            operation = self._format.as_accepted(operation, route)
        placed = replace(operation, path=operation.server.removeprefix(self._server) + operation.path)
        draft = draft_of(placed, self._service, self._format.adapter)
        name = record.capability if record else self._name(operation, draft)
        current = self._current.get(name)
        if self._working.is_foreign(CAPABILITIES, name, current):
            return replace(skipped, reason="its capability also uses another team's service")
        found = Candidate(operation.key, Standing.NEW, name, operation.alias, notes=operation.notes, draft=draft)
        base = base_of(record, self._working) if record and current else None
        # A description's defaults are what the service assumes. Sent, they could overwrite a field or exclude another.
        entry = {"name": name, "state": Capability.State.DRAFT.value, "send_defaults": False, **draft}
        if not same(base, draft) and (problem := entry_problem(entry, self._format.adapter)):
            return replace(skipped, reason=str(problem))
        if current is None:
            return self._with_claim(replace(found, entry=entry))
        entry, conflicts = merge(base, current, draft, self._format)
        standing = Standing.UNCHANGED if same(entry, current) and not conflicts else Standing.CHANGED
        merged = replace(found, standing=standing, entry=entry, current=current, conflicts=conflicts, base=base)
        return self._with_claim(merged)

    def gone(self) -> list[Candidate]:
        """List the capabilities whose operation is no longer in this description."""
        still_there = {record.pk for record in self._matched.values()}
        return [
            Candidate(record.key, Standing.GONE, record.capability)
            for record in self._records
            if record.pk not in still_there and record.source == self._title and record.capability in self._current
        ]

    def _with_claim(self, found: Candidate) -> Candidate:
        """Offer a write as a read if the source calls it one, and take that back once the source does."""
        claims, action = self._format.claims_to_read, found.entry["action"]
        if claims(found.draft["endpoint_config"]):
            # The claim says nothing of a capability's other routes.
            return replace(found, offered_as_read=action == "write" and bool(self._own_route(found.entry)))
        if action == "read" and claims(self._own_route(found.current)):
            notes = [*found.notes, "the server no longer calls it read-only, so it becomes a write"]
            return replace(found, standing=Standing.CHANGED, entry=found.entry | {"action": "write"}, notes=notes)
        return found

    def _own_route(self, entry: Document | None) -> Document:
        """Return a capability's route, if it has just one and that leads to this service."""
        route = entry and entry.get("endpoint_config")
        return route if isinstance(route, dict) and route.get("service") == self._service else {}

    def _is_served(self, server: str) -> bool:
        if self._format.has_paths:
            return f"{server}/".startswith(f"{self._server}/")
        return server in ("", self._server.rstrip("/"))

    def _name(self, operation: Operation, draft: Document) -> str:
        adoptable = (name for name in self._names.unshortened(operation) if self._is_same_operation(name, draft))
        choices = chain(adoptable, self._names.choices(operation))
        name = next(name for name in choices if name not in self._taken or self._is_same_operation(name, draft))
        self._taken.add(name)
        self._recorded.add(name)
        return name

    def _is_same_operation(self, name: str, draft: Document) -> bool:
        """Whether this capability is the same operation, registered another way, as by applying an export."""
        route = self._current.get(name, {}).get("endpoint_config")
        if name in self._recorded or not isinstance(route, dict):
            return False
        route = {"method": "GET"} | route
        return all(route.get(part) == draft["endpoint_config"].get(part) for part in self._format.identity_fields)


def matched_records(description: Description, records: list[ImportedOperation]) -> dict[str, ImportedOperation]:
    """Find each operation's record from earlier imports, by key. A changed path is followed if that is unambiguous."""
    keys = {operation.key for operation in description.operations}
    matched = {record.key: record for record in records if record.key in keys}
    unmatched = [record for record in records if record.key not in keys and record.source == description.title]
    added = [operation for operation in description.operations if operation.key not in matched]
    old, new = Counter(record.alias for record in unmatched), Counter(operation.alias for operation in added)
    moved = {record.alias: record for record in unmatched if old[record.alias] == new[record.alias] == 1}
    return matched | {operation.key: moved[operation.alias] for operation in added if operation.alias in moved}


def base_of(record: ImportedOperation, working: WorkingEntries) -> Document | None:
    """Return the draft to merge against: a proposed one if it is published or the author's own, else the older one."""
    if (proposal := record.proposal) is None:
        return record.base
    is_own = working.waiting.get((proposal.section, proposal.name)) == proposal
    return record.proposed if is_own or proposal.status == Proposal.Status.PUBLISHED else record.base
