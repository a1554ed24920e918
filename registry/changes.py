"""The one validated write behind forms, manifests and the API. It is all or nothing, and audited."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction
from django.db.models import ProtectedError

from audit.entries import record_change
from reach_base.exact_json import same
from reach_base.problems import InvalidInput, Problem, raise_if_any
from registry.author import Author
from registry.kinds import KINDS, kind_of
from registry.kinds.base import Document, Kind, Writing
from registry.models import Configured
from registry.version import changing_registry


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
    dry_run: bool = False,
) -> Outcome:
    """Write the items and delete the rows. Raises `InvalidInput`, having changed nothing."""
    raise_if_any(problem.under(item.origin) for item in items for problem in item.kind.problems(item.document))
    raise_if_any(_repeated(items))
    with changing_registry():
        writer = _Writer(Writing(author), from_manifest)
        warned_before = set(_warnings())
        for kind in KINDS.values():
            writer.write_all(item for item in items if item.kind is kind)
        for row in [*delete, *(writer.omitted_rows() if prune else ())]:
            author.require_admin()
            writer.delete(row)
        writer.settle_misfits()
        notes = [*writer.writing.notes, *(text for text in _warnings() if text not in warned_before)]
        if dry_run or not writer.changes:
            transaction.set_rollback(True)
    return Outcome(writer.changes, notes)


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

    def write_all(self, items: Iterable[Item]) -> None:
        """Stops after the first kind with problems, since those would only echo through the later kinds."""
        problems: list[Problem] = []
        for item in items:
            try:
                self._write(item)
            except InvalidInput as error:
                problems += [problem.under(item.origin) for problem in error.problems]
        raise_if_any(problems)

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
        problems = []
        for kind in KINDS.values():
            for misfit in list(kind.misfits()):
                if misfit.row in self._origins:
                    problems.append(misfit.problem.under(self._origins[misfit.row]))
                elif misfit.removable:
                    self.delete(misfit.row)
                else:
                    problems.append(Problem("", f"{kind.label} '{misfit.row}' would break: {misfit.problem.message}"))
        raise_if_any(problems)

    def _write(self, item: Item) -> None:
        kind, document = item.kind, item.kind.with_defaults(item.document)
        row = kind.find(document) or kind.model(from_manifest=self._from_manifest)
        before = kind.state(row) if row.pk else None
        # Comparing first keeps a large, mostly unchanged manifest from holding the write lock for long.
        if before is None or not same(kind.with_defaults(before), document):
            self._check_rights(kind, row, document)
            kind.save(row, document, self.writing)
            row = kind.rows().get(pk=row.pk)
            if not same(before, after := kind.state(row)):
                kind.after_change(row, self.writing)
                self._record(kind, before, after)
        self._origins[row] = item.origin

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
