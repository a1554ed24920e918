"""The one validated write behind forms, manifests and the API. It is all or nothing, and audited."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from django.db import transaction
from django.db.models import ProtectedError

from audit.entries import record_change
from reach_base.exact_json import same
from reach_base.problems import InvalidInput, Problem, raise_if_any
from registry.author import Author
from registry.kinds import KINDS, kind_of
from registry.kinds.base import Document, Kind, Writing
from registry.kinds.grants import omitted_grant_notes
from registry.models import Configured
from registry.version import changing_registry

# Each one costs a search for the nearest name, made while calls may be waiting for the write lock.
MAX_MISFITS = 20


@dataclass(frozen=True)
class Item:
    """One entry to write."""

    kind: Kind[Any]
    document: Any
    # Where it came from, such as `crm.yaml: services[0]`. Problems are reported under it.
    origin: str = ""


@dataclass(frozen=True)
class Change:
    label: str
    name: str
    before: Document | None
    after: Document | None


@dataclass
class Outcome:
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def apply_changes(
    author: Author,
    items: Sequence[Item] = (),
    *,
    delete: Iterable[Configured] = (),
    from_manifest: bool = False,
    prune: bool = False,
    edits_only: bool = False,
    dry_run: bool = False,
) -> Outcome:
    """Write the items and delete the rows. Raises `InvalidInput`, having changed nothing."""
    check_items(items)
    with changing_registry():
        writer = _Writer(Writing(author), from_manifest)
        warned_before = set(_warnings())
        for kind in KINDS.values():
            writer.write_all(kind, [item for item in items if item.kind is kind])
        for row in [*delete, *(writer.omitted_rows() if prune else ())]:
            author.require_admin()
            writer.delete(row)
        writer.settle_misfits()
        writer.add_replacements()
        notes = [*writer.writing.notes, *(text for text in _warnings() if text not in warned_before)]
        if from_manifest and not (prune or edits_only):
            notes += omitted_grant_notes(writer.written_rows())
        if dry_run or not writer.changes:
            transaction.set_rollback(True)
    return Outcome(writer.changes, notes)


def check_items(items: Sequence[Item]) -> None:
    raise_if_any(problem.under(item.origin) for item in items for problem in item.kind.problems(item.document))
    raise_if_any(_repeated(items))


def _warnings() -> list[str]:
    return [text for kind in KINDS.values() for text in kind.warnings()]


def _repeated(items: Sequence[Item]) -> Iterable[Problem]:
    first: dict[tuple[str, str], Item] = {}
    for item in items:
        name = item.kind.name_of(item.kind.with_defaults(item.document))
        if (earlier := first.setdefault((item.kind.section, name), item)) is not item:
            yield Problem(item.origin, f"{item.kind.label} '{name}' is also defined at {earlier.origin}")


class _Writer:
    def __init__(self, writing: Writing, from_manifest: bool) -> None:
        self.writing = writing
        self.changes: list[Change] = []
        self._from_manifest = from_manifest
        self._origins: dict[Configured, str] = {}

    def write_all(self, kind: Kind[Any], items: list[Item]) -> None:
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

    def written_rows(self) -> set[Configured]:
        return set(self._origins)

    def omitted_rows(self) -> list[Configured]:
        made = (row for kind in reversed(KINDS.values()) for row in kind.rows().filter(from_manifest=True))
        return [row for row in made if row not in self._origins]

    def delete(self, row: Configured) -> None:
        kind = kind_of(type(row))
        before = kind.state(row)
        try:
            kind.delete(row)
        except ProtectedError as error:
            users = ", ".join(sorted(f"{user._meta.verbose_name} {user}" for user in error.protected_objects)[:5])
            raise InvalidInput(Problem("", f"{kind.label} {row} is still used by {users}")) from None
        self._record(kind, before, None)

    def settle_misfits(self) -> None:
        problems: list[Problem] = []
        for kind in KINDS.values():
            for misfit in takewhile(lambda _: len(problems) < MAX_MISFITS, kind.misfits()):
                if misfit.row in self._origins:
                    problems.append(misfit.problem.under(self._origins[misfit.row]))
                elif misfit.removable:
                    self.delete(misfit.row)
                else:
                    problems.append(Problem("", f"{kind.label} '{misfit.row}' would break: {misfit.problem.message}"))
        raise_if_any(problems)

    def add_replacements(self) -> None:
        for kind in KINDS.values():
            deleted = (change.before for change in self.changes if change.label == kind.label and not change.after)
            for document in list(kind.replacements([kind.with_defaults(entry) for entry in deleted if entry])):
                self._write(kind, kind.model(), kind.with_defaults(document))

    def _write(self, kind: Kind[Any], row: Configured, document: Document) -> None:
        # Comparing first keeps a large, mostly unchanged manifest from holding the write lock for long.
        if row.pk and kind.matches(row, document):
            return
        before = kind.state(row) if row.pk else None
        self._check_rights(kind, row, document)
        kind.save(row, document, self.writing)
        saved = kind.rows().get(pk=row.pk)
        if not same(before, after := kind.state(saved)):
            kind.after_change(saved, self.writing)
            self._record(kind, before, after)

    def _check_rights(self, kind: Kind[Any], row: Configured, document: Document) -> None:
        author = self.writing.author
        if author.is_admin or author.person is None:
            return
        if not kind.owned_by(author.person).filter(pk=row.pk).exists():
            author.require_admin()
        current = kind.with_defaults(kind.document(row))
        raise_if_any(
            Problem(name, "only an admin may change this")
            for name in sorted({*current, *document} - kind.owner_fields)
            if not same(current.get(name), document.get(name))
        )

    def _record(self, kind: Kind[Any], before: Document | None, after: Document | None) -> None:
        name = kind.name_of(kind.with_defaults(after or before or {}))
        self.changes.append(Change(kind.label, name, before, after))
        record_change(self.writing.author.name, f"{kind.label} {name}", before, after)
