"""The steps that a tool's author takes. Each is all or nothing, and raises `InvalidInput`.

An admin's entries need no review: for an admin, saving writes at once and sending makes a draft live.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from reach_base.problems import Problem, invalid, raise_if_any
from registry.changes import Item, Outcome, apply_changes
from registry.lifecycle.publishing import select_proposals
from registry.lifecycle.stages import why_blocked
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document, Kind
from registry.models import ImportedOperation, Proposal
from registry.proposals import entries
from registry.proposals.scope import own_proposals
from registry.proposals.submissions import Intent
from registry.proposals.transitions import reconcile_proposals, set_status, take_out_of_review
from registry.roles import Author
from registry.version import changing_registry, note_capability_edit

Lock = Callable[[], AbstractContextManager[None]]


def save_draft(author: Author, items: Sequence[Item], lock: Lock = changing_registry) -> Outcome:
    """Save the entries as drafts, which only their team sees. One that was in review is taken out."""
    return apply_changes(author, items, intent=Intent.DRAFT, lock=lock)


def save(author: Author, items: Sequence[Item], lock: Lock = changing_registry) -> Outcome:
    """Save the entries at the stage where they are. New ones become drafts."""
    return apply_changes(author, items, intent=Intent.SAVE, lock=lock)


def send_for_review(author: Author, items: Sequence[Item], lock: Lock = changing_registry) -> Outcome:
    """Send the entries, with the drafts that they need. A draft tool will be live once it is published."""
    ready = [replace(item, document=entries.activated(item.document)) for item in items]
    return apply_changes(author, ready, intent=Intent.SEND, lock=lock)


def send_saved(author: Author, ids: Collection[int]) -> Outcome:
    """Send open proposals as they stand. They are validated again, since much may have changed around them."""
    with changing_proposals():
        proposals = entries.by_key(select_proposals(_own(author).filter(status__in=Proposal.OPEN), ids))
        raise_if_any(problem for each in proposals.values() for problem in blocking_problems(each))
        rows, items, deletions = entries.live_rows(proposals), [], []
        for key, proposal in proposals.items():
            kind = KINDS[proposal.section]
            if entry := entries.merged_entry(proposal, entries.entry_of(kind, rows.get(key))):
                items.append(Item(kind, entries.activated(entry), f"{proposal}: "))
            else:
                deletions.append(rows[key])
        return apply_changes(author, items, delete=deletions, intent=Intent.SEND)


def withdraw(author: Author, ids: Collection[int]) -> list[Proposal]:
    """Take proposals out of review, as drafts. Also returns those that needed them, and so left too."""
    with changing_proposals():
        own = _own(author).filter(status=Proposal.Status.PENDING)
        found = select_proposals(own, ids)
        return [*found, *take_out_of_review(author, found, entries.by_key(own), Proposal.Status.DRAFT)]


def discard(author: Author, ids: Collection[int]) -> list[Proposal]:
    """End proposals and free their names. Also returns those of a discarded new service, which end with it."""
    with changing_proposals():
        allowed = Proposal.objects.filter(private=False) if author.is_admin else _own(author)
        found = select_proposals(allowed.filter(status__in=Proposal.OPEN), ids)
        for proposal in found:
            set_status(author, proposal, Proposal.Status.WITHDRAWN)
        return [*found, *reconcile_proposals(author)]


def restore(author: Author, proposal_id: int) -> Outcome:
    """Make a draft of what a discarded or closed proposal asked for."""
    with changing_proposals():
        (proposal,) = select_proposals(_own(author), [proposal_id])
        if not can_restore(proposal):
            raise invalid(_("Only a discarded or closed proposal can be restored."))
        kind = KINDS[proposal.section]
        if entries.open_proposals().filter(section=proposal.section, name=proposal.name).exists():
            raise invalid(_("Another proposal of this name is open. Discard that one first."))
        entry = entries.merged_entry(proposal, entries.working_entry(kind, proposal.name)) or {}
        entry = {name: value for name, value in entry.items() if not kind.is_for_admins(name, value)}
        outcome = save_draft(author, [Item(kind, entry)])
        for draft in outcome.drafts:
            ImportedOperation.objects.filter(proposal=proposal).update(proposal=draft.id)
    return outcome


def can_restore(proposal: Proposal) -> bool:
    """Whether an ended proposal can become a draft again. A credential's cannot, as its secret was removed."""
    ended = proposal.status in (Proposal.Status.WITHDRAWN, Proposal.Status.DECLINED)
    return ended and proposal.document is not None and proposal.section != "credentials"


def reword(author: Author, kind: Kind[Any], row: Any, change: Callable[[Document], Document]) -> Outcome:
    """Change the wording of a live entry at once, and make the same change in its open proposal, which keeps waiting.

    `change` is given an entry, and returns the fields to replace in it. The caller checks that the row is the author's.
    """
    with changing_proposals():
        live = kind.with_defaults(kind.document(kind.rows().get(pk=row.pk)))
        fields = change(live)
        if not (author.is_admin or fields.keys() <= kind.owner_fields - {"tags"}):
            raise invalid(_("Only a description and examples change without review."))
        proposal = entries.open_proposals().filter(section=kind.section, name=row.name).first()
        if proposal and proposal.document and proposal.base:
            proposal.base, proposal.document = (each | change(each) for each in (proposal.base, proposal.document))
            raise_if_any(kind.problems(proposal.document))
            proposal.save(update_fields=["base", "document"])
        return apply_changes(author, [Item(kind, live | fields)], intent=Intent.REWORD)


def blocking_problems(proposal: Proposal) -> list[Problem]:
    """Say why a proposal is blocked. Saving it would override someone's edit, so only a form that shows that may."""
    return [Problem(str(proposal), text) for text in why_blocked(proposal.blocked_fields)]


@contextmanager
def changing_proposals() -> Iterator[None]:
    """Take the registry's lock for a step that changes only proposals, so that no process need reload anything."""
    with changing_registry():
        yield
        note_capability_edit()


def _own(author: Author) -> QuerySet[Proposal]:
    """Return the author's own proposals. An admin has none, even in a team, since admins need no review."""
    return own_proposals(author.person) if author.person and not author.is_admin else Proposal.objects.none()
