"""Writes entries to their rows, with a history entry for each. It checks no rights, so use `registry.changes`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

from django.db.models import ProtectedError

from audit.history.entries import inserting, prepare_change
from reach_base.problems import Problem, invalid, raise_if_any
from reach_base.store.statements import Statement, execute_all
from registry.manifests.kinds import KINDS, kind_of
from registry.manifests.kinds.base import BrokenRow, Document, Kind, Write, WriteContext
from registry.manifests.kinds.rules import check_conditions
from registry.models import Capability, Configured, Route, Service

# The most broken rows to report. Each costs a search for the nearest name, under the write lock.
MAX_BROKEN_ROWS = 20
# Up to this many edited capabilities, only the grants and rules that name them are checked again.
FEW_EDITS = 50


@dataclass(frozen=True)
class Item:
    """One entry to write."""

    kind: Kind[Any]
    document: Any
    # Where it came from, such as `crm.yaml: services[0]`. Problems are reported under it.
    origin: str = ""

    @property
    def name(self) -> str:
        return self.kind.name_of(self.kind.with_defaults(self.document))

    @cached_property
    def problems(self) -> list[Problem]:
        """The entry's validation problems. Cached, so that they can be found before the write lock is taken."""
        return [problem.under(self.origin) for problem in self.kind.problems(self.document)]


@dataclass(frozen=True)
class Change:
    label: str
    name: str
    before: Document | None
    after: Document | None


@dataclass(frozen=True)
class Proposed(Change):
    """A change that is kept as a proposal."""

    id: int
    # The names of the secrets that it brings.
    secrets: list[str]
    # False if it was waiting already, just as it is.
    fresh: bool


@dataclass
class Outcome:
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Those that are in review, and those that stay with their team.
    proposals: list[Proposed] = field(default_factory=list)
    drafts: list[Proposed] = field(default_factory=list)


def check_items(items: Sequence[Item]) -> None:
    raise_if_any(problem for item in items for problem in item.problems)
    first: dict[tuple[str, str], Item] = {}
    raise_if_any(
        Problem(item.origin, f"{item.kind.label} '{item.name}' is also defined at {earlier.origin}")
        for item in items
        if (earlier := first.setdefault((item.kind.section, item.name), item)) is not item
    )


def warnings(written: Sequence[Item] | None = None) -> list[str]:
    """List the registry's warnings: all of them, or at least those that writing these items can cause."""
    return [text for kind in _affected_by_items(written) for text in kind.warnings()]


def load_checks(written: Sequence[Item] | None) -> None:
    """Start each search for broken rows once, so that its conditions are compiled before the write lock is taken."""
    for kind in _affected_by_items(written):
        next(iter(kind.broken_rows()), None)


def _affected_by_items(written: Sequence[Item] | None) -> list[Kind[Any]]:
    if written is None:
        return list(KINDS.values())
    return _affected_by({item.kind for item in written}, {item.name for item in written})


def _affected_by(written: Iterable[Kind[Any]], names: set[str]) -> list[Kind[Any]]:
    if not all(issubclass(kind.model, Capability) for kind in written):
        return list(KINDS.values())
    kinds = [kind for kind in KINDS.values() if kind.depends_on_capabilities]
    return [kind.narrowed_to(names) for kind in kinds] if len(names) <= FEW_EDITS else kinds


def _change(kind: Kind[Any], before: Document | None, after: Document | None) -> Change:
    return Change(kind.label, kind.name_of(kind.with_defaults(after or before or {})), before, after)


class Writer:
    """Carries out one change in two steps: `prepare` before the write lock is taken, and `write` under it."""

    def __init__(self, context: WriteContext, items: Sequence[Item], from_manifest: bool = False) -> None:
        self.context = context
        self.changes: list[Change] = []
        # The kinds of which a row was saved or deleted, even to no effect.
        self.touched: set[Kind[Any]] = set()
        # After `prepare`: the items that differ from what is stored.
        self.edits: list[Item] = []
        self._items, self._from_manifest = items, from_manifest
        self._writes: dict[Kind[Any], list[Write[Any]]] = {}
        self._history: dict[Write[Any], Statement] = {}
        # Where each row's entry came from, whether or not it had to be written.
        self.origins: dict[Configured, str] = {}
        context.named_services = {item.document["name"] for item in items if item.kind.model is Service}

    @property
    def only_capabilities(self) -> bool:
        return all(issubclass(kind.model, Capability) for kind in self.touched)

    def prepare(self) -> None:
        """Compare the items with their rows, and do all the work that needs no lock. Writes nothing.

        The result holds only for as long as the registry's version does. `write` calls this if nobody has.
        """
        for kind in () if self._writes else KINDS.values():
            self._writes[kind] = self._prepare(kind, [item for item in self._items if item.kind is kind])

    def write(self, delete: Iterable[Configured] = (), prune: bool = False) -> None:
        """Store the items and delete the rows. The caller holds the registry's lock, and rolls back if this raises."""
        self.prepare()
        for kind, writes in self._writes.items():
            self._save(kind, writes)
        order = [kind.model for kind in reversed(KINDS.values())]
        for row in sorted(delete, key=lambda row: order.index(type(row))):
            self._delete(row)
        for row in self._omitted_rows() if prune else ():
            self._delete(row)
        self._handle_broken_rows()
        self._add_replacements()
        rules = {write.row.name: write.origin for write in self._writes[KINDS["rules"]] if write.is_change}
        tools = {change.name for change in self.changes if change.label in ("capability", "workflow") and change.after}
        self.context.notes += check_conditions(rules, tools)

    def _prepare(self, kind: Kind[Any], items: list[Item]) -> list[Write[Any]]:
        documents = [kind.with_defaults(item.document) for item in items]
        existing, writes = kind.existing(documents), []
        for item, document in zip(items, documents, strict=True):
            row = existing.get(kind.name_of(document))
            if row and kind.can_skip(row, document, self.context):
                self.origins[row] = item.origin
                continue
            before = kind.state(row) if row else None
            write = Write(row or kind.model(from_manifest=self._from_manifest), document, item.origin, before)
            writes.append(write)
            self.edits.append(item)
            with write.collecting_problems():
                kind.prepare(write, self.context)
            if write.after and write.is_change:
                self._history[write] = self._history_entry(_change(kind, before, write.after))
        return writes

    def _save(self, kind: Kind[Any], writes: list[Write[Any]]) -> None:
        """Store one kind's entries. Problems end the change here, since they would only echo through later kinds."""
        if not writes:
            return
        self.touched.add(kind)
        kind.save_all([write for write in writes if not write.problems], self.context)
        raise_if_any(problem for write in writes for problem in write.problems)
        self.origins |= {write.row: write.origin for write in writes}
        changes = {write: _change(kind, write.before, write.after) for write in writes if write.is_change}
        self.changes += changes.values()
        execute_all(self._history.get(write) or self._history_entry(change) for write, change in changes.items())

    def _omitted_rows(self) -> list[Configured]:
        omitted: list[Configured] = []
        for kind in reversed(KINDS.values()):
            written = {row.pk for row in self.origins if type(row) is kind.model}
            stored = kind.rows().filter(from_manifest=True).values_list("pk", flat=True)
            ids = [pk for pk in stored if pk not in written]
            omitted += map(kind.rows().in_bulk(ids).__getitem__, ids)
        return omitted

    def _delete(self, row: Configured) -> None:
        kind = kind_of(type(row))
        before = kind.state(row)
        self.touched.add(kind)
        try:
            kind.delete(row)
        except ProtectedError as error:
            users = ", ".join(sorted({self._mention(user) for user in error.protected_objects})[:5])
            raise invalid(f"{kind.label} {row} is still used by {users}") from None
        self.changes.append(change := _change(kind, before, None))
        self._history_entry(change).execute()

    def _handle_broken_rows(self) -> None:
        """Delete the rows that the change has made pointless, and refuse it if it breaks any others."""
        problems: list[Problem] = []
        states = (state for change in self.changes for state in (change.before, change.after) if state)
        for kind in _affected_by(self.touched, {state["name"] for state in states if "name" in state}):
            for broken in takewhile(lambda _: len(problems) < MAX_BROKEN_ROWS, kind.broken_rows()):
                if broken.row in self.origins:
                    problems.append(Problem(broken.problem.field, self._cause(broken)).under(self.origins[broken.row]))
                elif broken.removable:
                    self._delete(broken.row)
                elif self._may_name(broken.row):
                    problems.append(Problem("", f"{kind.label} '{broken.row}' would break: {self._cause(broken)}"))
                else:
                    problems.append(Problem("", f"a {kind.label} that only an admin may change would break"))
        raise_if_any(problems)

    def _may_name(self, row: Any) -> bool:
        """Whether a message may tell the author this row's name."""
        author = self.context.author
        if author.person is None or author.is_admin:
            return True
        row = row.capability if isinstance(row, Route) else row
        return kind_of(type(row)).owned_by(author.person).filter(pk=row.pk).exists()

    def _mention(self, row: Any) -> str:
        return f"{row._meta.verbose_name} {row}" if self._may_name(row) else "something that only an admin may change"

    def _cause(self, broken: BrokenRow) -> str:
        """Return the message, for an owner without its hint, which could give away another team's names."""
        message = broken.problem.message
        return message if self.context.author.is_admin else message.partition("; did you mean")[0]

    def _add_replacements(self) -> None:
        self._from_manifest = False  # Or the next prune would remove them.
        for kind in KINDS.values():
            deleted = (change.before for change in self.changes if change.label == kind.label and not change.after)
            documents = kind.replacements([kind.with_defaults(entry) for entry in deleted if entry])
            self._save(kind, self._prepare(kind, [Item(kind, document) for document in documents]))

    def _history_entry(self, change: Change) -> Statement:
        subject = f"{change.label} {change.name}"
        return inserting(prepare_change(self.context.author.name, subject, change.before, change.after))
