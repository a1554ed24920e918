"""The one validated write behind forms, manifests and the API. It is all or nothing, and audited."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager

from django.db import transaction

from registry.author import Author
from registry.comparison import Comparison, compare
from registry.kinds.grants import omitted_grant_notes
from registry.models import Configured, Service
from registry.proposals.asking import Intent, ask
from registry.proposals.closing import settle
from registry.version import changing_registry, current_version, note_capability_edit, read_unlocked
from registry.writer import (
    Change,
    Item,
    Outcome,
    Proposed,
    Writer,
    check_items,
    load_checks,
    only_capabilities,
    warnings,
)

__all__ = ["Change", "Item", "Outcome", "Proposed", "apply_changes", "check_items"]


def apply_changes(
    author: Author,
    items: Sequence[Item] = (),
    *,
    delete: Iterable[Configured] = (),
    from_manifest: bool = False,
    prune: bool = False,
    edits_only: bool = False,
    unattended: bool = False,
    dry_run: bool = False,
    intent: Intent = Intent.REPLACE,
    lock: Callable[[], AbstractContextManager[None]] = changing_registry,
) -> Outcome:
    """Write the items and delete the rows. Raises `InvalidInput`, having changed nothing.

    Most of what an owner writes becomes a proposal instead, as `intent` says: see `registry.proposals`.
    `lock` is `changing_registry`, or something that enters it and then checks what the change relies on.
    """
    check_items(items)
    if prune:
        author.require_admin()
    if author.person and not author.is_admin:
        with lock():
            outcome, stored = ask(author, author.person, items, list(delete), intent)
            _conclude(stored and not dry_run, all(change.label == "capability" for change in outcome.changes))
        return outcome
    # On SQLite every call waits for the lock, so as much as can be is done before and after it.
    version = current_version()
    comparison = read_unlocked(lambda: compare(author, items))
    edits = comparison.to_write if delete == () and not prune else None
    warned = set(read_unlocked(lambda: warnings(edits)))
    if author.on_host:
        read_unlocked(lambda: load_checks(edits))
    with lock():
        if current_version() != version + 1:  # Someone else came in between.
            comparison, edits, warned = Comparison(list(items)), None, set(warnings())
        writer = Writer(author, from_manifest)
        writer.writing.unattended = unattended
        writer.writing.named_services = {item.document["name"] for item in items if item.kind.model is Service}
        writer.keep(comparison.in_place)
        writer.write(comparison.to_write, delete, prune)
        outcome = Outcome(writer.changes, comparison.notes + writer.writing.notes)
        may_omit = from_manifest and not (prune or edits_only)
        standing = list(omitted_grant_notes(writer.written_rows())) if may_omit else []
        if writer.changes:
            settle(author, writer.changes)
        rehearsed = warnings(edits) if dry_run else []
        _conclude(bool(writer.changes) and not dry_run, only_capabilities(writer.touched))
    if writer.changes:
        present = rehearsed if dry_run else read_unlocked(lambda: warnings(edits))
        outcome.notes += [text for text in present if text not in warned]
    outcome.notes += standing
    return outcome


def _conclude(keep: bool, confined_to_capabilities: bool) -> None:
    if not keep:
        transaction.set_rollback(True)
    elif confined_to_capabilities:
        note_capability_edit()
