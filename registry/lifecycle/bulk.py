"""Makes one edit to many tools, such as the drafts from an import."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from django.db import transaction

from audit.history.entries import record_change
from reach_base.exact_json import same
from reach_base.problems import InvalidInput, raise_if_any
from registry.changes import Item, Outcome, apply_changes, check_items
from registry.lifecycle import authoring
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document, WriteContext
from registry.manifests.writer import Proposed, Writer
from registry.models import Capability
from registry.proposals import entries
from registry.proposals.scope import own_proposals
from registry.proposals.transitions import writes_to_publish
from registry.roles import Author

T = TypeVar("T")
# New values by field. None takes a field back to its default.
Fields = Mapping[str, Any]
_KIND = KINDS["capabilities"]


@dataclass
class Tally:
    outcome: Outcome = field(default_factory=Outcome)
    # For each one that was refused, why. The others are done all the same.
    refusals: list[str] = field(default_factory=list)


def edit_tools(author: Author, names: Sequence[str], fields: Fields, send: bool = False) -> Tally:
    """Set fields on tools. An admin's edit takes effect; an owner's joins the open proposal, or goes for review.

    With `send`, an owner's drafts go for review too.
    """
    return _in_batches(partial(_edit, author, fields, send), names)


def send_proposals(author: Author, ids: Sequence[int]) -> Tally:
    return _in_batches(partial(authoring.send_saved, author), ids)


def amend_proposals(author: Author, names: Sequence[str], fields: Fields) -> Tally:
    """Set fields, as an admin, on tools that are in review. They stay in review."""
    author.require_admin()
    return _in_batches(partial(_amend, author, fields), names)


def _in_batches(step: Callable[[Sequence[T]], Outcome], chosen: Sequence[T]) -> Tally:
    """Run `step` in short transactions, since calls wait for each. A refused batch is halved to find the cause."""
    tally, queue = Tally(), list(entries.batches(chosen))[::-1]
    while queue:
        batch = queue.pop()
        try:
            outcome = step(batch)
        except InvalidInput as error:
            if half := len(batch) // 2:
                queue += [batch[half:], batch[:half]]
            else:
                tally.refusals.append(str(error))
            continue
        tally.outcome.changes += outcome.changes
        tally.outcome.notes += outcome.notes
        tally.outcome.proposals += [each for each in outcome.proposals if each.fresh]
        tally.outcome.drafts += [each for each in outcome.drafts if each.fresh]
    return tally


def _edit(author: Author, fields: Fields, send: bool, names: Sequence[str]) -> Outcome:
    with authoring.changing_proposals():
        rows = entries.live_rows((_KIND.section, name) for name in names)
        live = {name: _KIND.with_defaults(_KIND.document(row)) for (_, name), row in rows.items()}
        if author.person is None or author.is_admin:
            return apply_changes(author, [_item(entry, fields) for entry in live.values()])
        asked = own_proposals(author.person) & entries.open_proposals().filter(section=_KIND.section, name__in=names)
        proposals = {proposal.name: proposal for proposal in asked}
        raise_if_any(problem for proposal in proposals.values() for problem in authoring.blocking_problems(proposal))
        to_save: list[Item] = []
        to_send: list[Item] = []
        for name in names:
            proposal = proposals.get(name)
            # There is no entry for one whose deletion is proposed.
            if entry := entries.merged_entry(proposal, live.get(name)) if proposal else live.get(name):
                is_unfinished = proposal or entry["state"] == Capability.State.DRAFT
                (to_save if is_unfinished and not send else to_send).append(_item(entry, fields))
        saved = authoring.save(author, to_save) if to_save else Outcome()
        sent = authoring.send_for_review(author, to_send) if to_send else Outcome()
    changes, notes = saved.changes + sent.changes, saved.notes + sent.notes
    return Outcome(changes, notes, saved.proposals + sent.proposals, saved.drafts)


def _amend(author: Author, fields: Fields, names: Sequence[str]) -> Outcome:
    outcome = Outcome()
    with authoring.changing_proposals():
        chosen = entries.by_key(entries.pending().filter(section=_KIND.section, name__in=names))
        raise_if_any(problem for proposal in chosen.values() for problem in authoring.blocking_problems(proposal))
        rows = entries.live_rows(chosen)
        for key, proposal in chosen.items():
            live = entries.entry_of(_KIND, rows.get(key))
            before = entries.merged_entry(proposal, live)
            if before and not same(before, after := _item(before, fields).document):
                proposal.base, proposal.document = live, after
                proposal.authors = list(dict.fromkeys([*proposal.authors, author.name]))
                proposal.revision += 1
                proposal.save()
                record_change(author.name, f"proposal for {proposal}", {"entry": before}, {"entry": after})
                outcome.proposals.append(Proposed(_KIND.label, proposal.name, live, after, proposal.pk, [], True))
        wanted = {key: proposal.document for key, proposal in chosen.items() if proposal.document}
        needed = entries.dependencies(dict(wanted), entries.by_key(entries.pending()))
        items, deletions = writes_to_publish([*needed, *(chosen[key] for key in wanted)])
        check_items(items)
        with transaction.atomic():
            Writer(WriteContext(author), items).write(deletions)
            transaction.set_rollback(True)
    return outcome


def _item(entry: Document, fields: Fields) -> Item:
    edited = {name: value for name, value in {**entry, **fields}.items() if value is not None}
    return Item(_KIND, edited, f"{entry['name']}: ")
