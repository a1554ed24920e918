"""The one validated write behind forms, manifests and the API. It is all or nothing, and audited."""

from collections.abc import Iterable, Sequence

from django.db import transaction

from registry.author import Author
from registry.kinds.grants import omitted_grant_notes
from registry.models import Configured, Service
from registry.proposals.asking import ask
from registry.proposals.closing import close_orphans
from registry.version import changing_registry
from registry.writer import Change, Item, Outcome, Proposed, Writer, check_items, warnings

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
) -> Outcome:
    """Write the items and delete the rows. Raises `InvalidInput`, having changed nothing.

    Most of what an owner writes becomes a proposal instead: see `registry.proposals`.
    """
    check_items(items)
    if prune:
        author.require_admin()
    with changing_registry():
        if author.person and not author.is_admin:
            outcome, stored = ask(author, author.person, items, list(delete))
        else:
            warned = set(warnings())
            writer = Writer(author, from_manifest)
            writer.writing.unattended = unattended
            writer.writing.named_services = {item.document["name"] for item in items if item.kind.model is Service}
            writer.write(items, delete, prune)
            outcome = Outcome(writer.changes, writer.writing.notes)
            outcome.notes += [text for text in warnings() if text not in warned]
            if from_manifest and not (prune or edits_only):
                outcome.notes += omitted_grant_notes(writer.written_rows())
            if stored := bool(writer.changes):
                close_orphans(author)
        if dry_run or not stored:
            transaction.set_rollback(True)
    return outcome
