"""Writes entries to their rows and audits each. It asks for no rights: go through `registry.changes`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

from django.db.models import ProtectedError

from audit.history.entries import record_change
from reach_base.exact_json import same
from reach_base.problems import InvalidInput, Problem, invalid, raise_if_any
from registry.manifests.kinds import KINDS, kind_of
from registry.manifests.kinds.base import BrokenRow, Document, Kind, WriteContext
from registry.manifests.kinds.rules import fault_notes
from registry.models import Capability, Configured, Route
from registry.roles import Author

# Each one costs a search for the nearest name, made while calls may be waiting for the write lock.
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

    @cached_property
    def problems(self) -> list[Problem]:
        """Remembered, so that a caller can have this slow part done before taking the write lock."""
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
    raise_if_any(_repeated(items))


def warnings(written: Sequence[Item] | None = None) -> list[str]:
    """All, or at least those that writing these entries can bring."""
    return [text for kind in _affected_by_items(written) for text in kind.warnings()]


def load_checks(written: Sequence[Item] | None) -> None:
    """The first search for broken rows compiles each condition, which can take longer than most changes."""
    for kind in _affected_by_items(written):
        next(iter(kind.broken_rows()), None)


def only_capabilities(kinds: Iterable[Kind[Any]]) -> bool:
    return all(issubclass(kind.model, Capability) for kind in kinds)


def _affected_by_items(written: Sequence[Item] | None) -> list[Kind[Any]]:
    if written is None:
        return list(KINDS.values())
    names = {item.kind.name_of(item.kind.with_defaults(item.document)) for item in written}
    return _affected_by({item.kind for item in written}, names)


def _affected_by(written: Iterable[Kind[Any]], names: set[str]) -> list[Kind[Any]]:
    if not only_capabilities(written):
        return list(KINDS.values())
    kinds = [kind for kind in KINDS.values() if kind.depends_on_capabilities]
    return [kind.narrowed_to(names) for kind in kinds] if len(names) <= FEW_EDITS else kinds


def _repeated(items: Sequence[Item]) -> Iterable[Problem]:
    first: dict[tuple[str, str], Item] = {}
    for item in items:
        name = item.kind.name_of(item.kind.with_defaults(item.document))
        if (earlier := first.setdefault((item.kind.section, name), item)) is not item:
            yield Problem(item.origin, f"{item.kind.label} '{name}' is also defined at {earlier.origin}")


class Writer:
    def __init__(self, author: Author, from_manifest: bool = False) -> None:
        self.context = WriteContext(author)
        self.changes: list[Change] = []
        # The kinds of which a row was saved or deleted, even to no effect.
        self.touched: set[Kind[Any]] = set()
        self._from_manifest = from_manifest
        self._origins: dict[Configured, str] = {}

    def write(self, items: Sequence[Item], delete: Iterable[Configured] = (), prune: bool = False) -> None:
        """The caller holds the registry's lock, and rolls back if this raises."""
        for kind in KINDS.values():
            self._write_all(kind, [item for item in items if item.kind is kind])
        order = [kind.model for kind in reversed(KINDS.values())]
        for row in sorted(delete, key=lambda row: order.index(type(row))):
            self._delete(row)
        for row in self._omitted_rows() if prune else ():
            self._delete(row)
        self._handle_broken_rows()
        self._add_replacements()
        self.context.notes += fault_notes(self._written("rule"), self._written("capability", "workflow"))

    def _write_all(self, kind: Kind[Any], items: list[Item]) -> None:
        """Stops after the first kind with problems, since those would only echo through the later kinds."""
        problems: list[Problem] = []
        documents = [kind.with_defaults(item.document) for item in items]
        existing = kind.existing(documents)
        for item, document in zip(items, documents, strict=True):
            row = existing.get(kind.name_of(document)) or kind.model(from_manifest=self._from_manifest)
            try:
                self._write(kind, row, document)
                self._origins[row] = item.origin
            except InvalidInput as error:
                problems += [problem.under(item.origin) for problem in error.problems]
        raise_if_any(problems)

    def keep(self, in_place: Iterable[tuple[Item, Configured]]) -> None:
        """Count as written the entries whose rows are known to match them."""
        self._origins |= {row: item.origin for item, row in in_place}

    def written_rows(self) -> set[Configured]:
        return set(self._origins)

    def _omitted_rows(self) -> list[Configured]:
        omitted: list[Configured] = []
        for kind in reversed(KINDS.values()):
            written = {row.pk for row in self._origins if type(row) is kind.model}
            ids = [
                pk for pk in kind.rows().filter(from_manifest=True).values_list("pk", flat=True) if pk not in written
            ]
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
        self._record(kind, before, None)

    def _handle_broken_rows(self) -> None:
        problems: list[Problem] = []
        for kind in _affected_by(self.touched, self._changed_names()):
            for broken in takewhile(lambda _: len(problems) < MAX_BROKEN_ROWS, kind.broken_rows()):
                if broken.row in self._origins:
                    problems.append(Problem(broken.problem.field, self._cause(broken)).under(self._origins[broken.row]))
                elif broken.removable:
                    self._delete(broken.row)
                elif self._may_name(broken.row):
                    problems.append(Problem("", f"{kind.label} '{broken.row}' would break: {self._cause(broken)}"))
                else:
                    problems.append(Problem("", f"a {kind.label} that only an admin may change would break"))
        raise_if_any(problems)

    def _written(self, *labels: str) -> set[str]:
        return {change.name for change in self.changes if change.label in labels and change.after}

    def _changed_names(self) -> set[str]:
        states = (state for change in self.changes for state in (change.before, change.after) if state)
        return {state["name"] for state in states if "name" in state}

    def _may_name(self, row: Any) -> bool:
        author = self.context.author
        if author.person is None or author.is_admin:
            return True
        row = row.capability if isinstance(row, Route) else row
        return kind_of(type(row)).owned_by(author.person).filter(pk=row.pk).exists()

    def _mention(self, row: Any) -> str:
        return f"{row._meta.verbose_name} {row}" if self._may_name(row) else "something that only an admin may change"

    def _cause(self, broken: BrokenRow) -> str:
        """A hint is drawn from every team's names."""
        message = broken.problem.message
        return message if self.context.author.is_admin else message.partition("; did you mean")[0]

    def _add_replacements(self) -> None:
        for kind in KINDS.values():
            deleted = (change.before for change in self.changes if change.label == kind.label and not change.after)
            for document in list(kind.replacements([kind.with_defaults(entry) for entry in deleted if entry])):
                self._write(kind, kind.model(), kind.with_defaults(document))

    def _write(self, kind: Kind[Any], row: Configured, document: Document) -> None:
        if row.pk and kind.matches(row, document):
            return
        before = kind.state(row) if row.pk else None
        self.touched.add(kind)
        kind.save(row, document, self.context)
        saved = kind.rows().get(pk=row.pk)
        if not same(before, after := kind.state(saved)):
            kind.after_change(saved, self.context)
            self._record(kind, before, after)

    def _record(self, kind: Kind[Any], before: Document | None, after: Document | None) -> None:
        name = kind.name_of(kind.with_defaults(after or before or {}))
        self.changes.append(Change(kind.label, name, before, after))
        record_change(self.context.author.name, f"{kind.label} {name}", before, after)
