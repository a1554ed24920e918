"""Turns an owner's write into proposals, after checking it with a write that is rolled back.

A change to wording alone needs no review, and is written at once.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from django.db import transaction
from django.utils import timezone

from audit.history.entries import record_change
from reach_base.exact_json import same
from reach_base.problems import InvalidInput, Problem, raise_if_any
from registry.credentials.secrets import SECRET_NAMES, current_addresses
from registry.manifests.kinds import KINDS, kind_of
from registry.manifests.kinds.base import Document, Kind, WriteContext
from registry.manifests.writer import Item, Outcome, Proposed, Writer
from registry.models import Configured, ImportedOperation, Person, Proposal, ProposalService, Rule
from registry.proposals import entries, proposed_secrets
from registry.proposals.scope import Scope
from registry.proposals.transitions import (
    announce,
    reconcile_proposals,
    set_status,
    take_out_of_review,
    writes_to_publish,
)
from registry.roles import Author


class Intent(Enum):
    """What an owner wants done with an entry."""

    # Keep it out of review, taking it out if it is there.
    DRAFT = auto()
    # Leave it at the stage where it is. Something new is a draft.
    SAVE = auto()
    SEND = auto()
    # As SEND, for an entry that was written without sight of the open proposal, which is therefore kept to restore.
    REPLACE = auto()
    # As SEND, for an entry that changes only wording. The open proposal is left alone.
    REWORD = auto()


@dataclass(repr=False, eq=False)
class _Submission:
    kind: Kind[Any]
    name: str
    origin: str
    row: Any
    live: Document | None
    # None for a deletion.
    document: Document | None
    secrets: dict[str, str] = field(default_factory=dict)
    addresses: list[str] = field(default_factory=list)
    status: Proposal.Status = Proposal.Status.PENDING

    @property
    def key(self) -> entries.Key:
        return self.kind.section, self.name


def submit(
    author: Author, person: Person, items: Sequence[Item], delete: Sequence[Configured], intent: Intent
) -> tuple[Outcome, bool]:
    """Store an owner's items and deletions as proposals. Also returns whether anything was stored. Needs the lock."""
    scope = Scope(person)
    kinds = [*(item.kind for item in items), *(kind_of(type(row)) for row in delete)]
    if not scope.teams or not all(kind.open_to_owners for kind in kinds):
        author.require_admin()
    submissions = _checked_submissions(scope, items, delete)
    outcome = Outcome()
    rules = list(Rule.objects.filter(when__contains="tags"))
    if to_check := [each for each in submissions if not _only_rewords(each, rules) or _pending_secrets(each, scope)]:
        outcome.notes += _dry_run(author, scope, to_check)
    for each in submissions:
        each.status = _next_status(scope.waiting.get(each.key), intent)
    # Wording that comes with another change may describe it, so the two wait together.
    sent = [each for each in submissions if each.status == Proposal.Status.PENDING]
    reworded = [each for each in sent if _only_rewords(each, rules) and not each.secrets]
    writer = Writer(WriteContext(author), [Item(each.kind, each.document, each.origin) for each in reworded])
    writer.write()
    outcome.changes += writer.changes
    for each in reworded:
        each.live = each.document
    stored = [each.key for each in submissions if _update_proposal(author, scope, each, intent, outcome)]
    _link_teams_and_services(scope, [scope.waiting[key] for key in stored if key in scope.waiting])
    fresh = {each.id for each in outcome.proposals if each.fresh}
    announced = [each for each in scope.waiting.values() if each.pk in fresh and each.status == Proposal.Status.PENDING]
    announced += _send_dependencies(author, scope, [each for each in sent if each not in reworded], outcome)
    if stored or outcome.changes:
        reconcile_proposals(author, outcome.changes if all(kind.section == "capabilities" for kind in kinds) else None)
    if announced:
        announce(author, announced)
    return outcome, bool(stored or outcome.changes or announced)


def _next_status(proposal: Proposal | None, intent: Intent) -> Proposal.Status:
    if intent not in (Intent.DRAFT, Intent.SAVE):
        return Proposal.Status.PENDING
    if proposal is None or (intent is Intent.DRAFT and proposal.status == Proposal.Status.PENDING):
        return Proposal.Status.DRAFT
    return Proposal.Status(proposal.status)


def _checked_submissions(scope: Scope, items: Sequence[Item], delete: Sequence[Configured]) -> list[_Submission]:
    """Pair each entry with its live row, and refuse what lies outside the owner's scope."""
    wanted: list[tuple[Kind[Any], str, str, Document | None]]
    wanted = [(item.kind, item.document["name"], item.origin, item.document) for item in items]
    wanted += [(kind_of(type(row)), str(row), "", None) for row in delete]
    rows = entries.live_rows((kind.section, name) for kind, name, _, _ in wanted)
    scope.capabilities.update(
        name for kind, name, _, _ in wanted if kind.section == "capabilities" and (kind.section, name) not in rows
    )
    submissions, problems = [], []
    for kind, name, origin, document in sorted(wanted, key=lambda each: each[0].section != "services"):
        row = rows.get((kind.section, name))
        live = entries.entry_of(kind, row)
        if scope.is_foreign(kind, name, live) or not (document or live):
            problems.append(Problem("name", "is taken; only an admin may change what has it").under(origin))
            continue
        if document:
            document = scope.completed(kind, document, live)
            problems += [problem.under(origin) for problem in scope.problems(kind, document, live)]
            if kind.section == "services":
                scope.services[name] = document["team"]
        submissions.append(_Submission(kind, name, origin, row, live, document))
    raise_if_any(problems)
    return submissions


def _only_rewords(submission: _Submission, rules: list[Rule]) -> bool:
    """Whether it differs from the live entry in wording at most. Tags that a rule reads are more than wording."""
    if submission.live is None or submission.document is None:
        return False
    read_by_rules = {"tags"} if any(rule.covers(submission.name) for rule in rules) else set()
    return submission.kind.owner_fields - read_by_rules >= set(
        entries.differing_fields(submission.live, submission.document)
    )


def _dry_run(author: Author, scope: Scope, submissions: list[_Submission]) -> list[str]:
    """Validate by writing and rolling back. Each entry is replaced by its stored form, and its secrets set apart."""
    needed = entries.dependencies({each.key: each.document for each in submissions}, scope.waiting)
    items, deletions = writes_to_publish(needed)
    inherited = {each.key: _pending_secrets(each, scope) for each in submissions}
    items += [
        Item(each.kind, each.document | inherited[each.key], each.origin) for each in submissions if each.document
    ]
    # Copies, since deleting a row clears its id even if that is rolled back.
    deletions += [copy(each.row) for each in submissions if each.document is None]
    credentials = KINDS["credentials"]
    with transaction.atomic():
        warned = set(credentials.warnings())
        Writer(WriteContext(author), items).write(deletions)
        rows = entries.live_rows(each.key for each in submissions)
        for each in submissions:
            if each.document:
                row, given = rows[each.key], each.document | inherited[each.key]
                each.document = entries.entry_of(each.kind, row)
                if each.kind is credentials and not (each.row and each.row.secret_set_at == row.secret_set_at):
                    each.secrets = {name: given[name] for name in SECRET_NAMES if name in given}
                    each.addresses = current_addresses(row)
                    if inherited[each.key] and each.addresses != scope.waiting[each.key].addresses:
                        problem = Problem("secret", "must be given again, as an address has changed")
                        raise InvalidInput(problem.under(each.origin))
        notes = [f"once this is published, {text}" for text in credentials.warnings() if text not in warned]
        transaction.set_rollback(True)
    return notes


def _pending_secrets(submission: _Submission, scope: Scope) -> dict[str, str]:
    """Return the open proposal's secrets that the new entry neither replaces nor makes meaningless."""
    proposal = scope.waiting.get(submission.key)
    if not (proposal and proposal.document and submission.document):
        return {}
    changed = set(entries.differing_fields(proposal.document, submission.document))
    names = () if changed & {"service", "type"} else ("secret",) if "config" in changed else SECRET_NAMES
    return {
        name: value
        for name, value in proposed_secrets.decrypt_secrets(proposal).items()
        if name in set(names) - changed
    }


def _update_proposal(author: Author, scope: Scope, submission: _Submission, intent: Intent, outcome: Outcome) -> bool:
    """Create, edit or end the open proposal so that it matches the submission. Returns whether anything changed."""
    proposal = scope.waiting.get(submission.key)
    if same(submission.document, submission.live) and not submission.secrets:
        # A program that sends its unchanged entry at each start must not end the team's draft.
        if (
            not proposal
            or intent is Intent.REWORD
            or (intent is Intent.REPLACE and proposal.status != submission.status)
        ):
            return False
        del scope.waiting[submission.key]
        if proposal.document and same(entries.merged_entry(proposal, submission.live), submission.live):
            set_status(author, proposal, Proposal.Status.PUBLISHED)  # All that it asked for is live.
        else:
            set_status(author, proposal, Proposal.Status.WITHDRAWN)
            outcome.notes.append(f"the proposal for {proposal} is withdrawn, as this asks for what is live")
        return True
    differs = not (proposal and _already_matches(proposal, submission))
    if proposal and differs and intent is Intent.REPLACE and _would_lose_work(proposal, submission):
        proposal = _replace_proposal(author, proposal, outcome)
    elif proposal and proposal.status == Proposal.Status.PENDING and submission.status != proposal.status:
        others = take_out_of_review(author, [proposal], scope.waiting, Proposal.Status.DRAFT)
        outcome.notes += [f"{each} is a draft again, and no longer in review" for each in (proposal, *others)]
    proposal = scope.waiting[submission.key] = proposal or Proposal(
        section=submission.kind.section, name=submission.name
    )
    if fresh := differs or proposal.status != submission.status:
        _store(author, scope, proposal, submission)
    label = submission.kind.label
    proposed = Proposed(
        label, submission.name, submission.live, submission.document, proposal.pk, list(submission.secrets), fresh
    )
    (outcome.proposals if submission.status == Proposal.Status.PENDING else outcome.drafts).append(proposed)
    return fresh


def _already_matches(proposal: Proposal, submission: _Submission) -> bool:
    stands = [
        entries.merged_entry(proposal, submission.live),
        proposed_secrets.decrypt_secrets(proposal),
        proposal.addresses,
    ]
    wanted = [submission.document, submission.secrets, submission.addresses]
    return same(stands, wanted) and not entries.conflicts(proposal, submission.live)


def _would_lose_work(proposal: Proposal, submission: _Submission) -> bool:
    """Whether replacing the proposal would lose unsent work, or a change that the submission does not repeat."""
    if proposal.status != Proposal.Status.PENDING or not (proposal.document and submission.document):
        return True
    blank = submission.kind.with_defaults({})
    asked = set(entries.differing_fields(submission.live or blank, submission.document))
    return not asked.issuperset(entries.differing_fields(proposal.base or blank, proposal.document))


def _replace_proposal(author: Author, proposal: Proposal, outcome: Outcome) -> Proposal:
    """End the proposal, so that its entry can still be read and restored, and return one to take its place."""
    if proposal.status == Proposal.Status.CHANGES_REQUESTED:
        proposal.status, proposal.sealed_secrets, proposal.blocked_fields = Proposal.Status.DECLINED, b"", []
        proposal.save()
    else:
        set_status(author, proposal, Proposal.Status.WITHDRAWN, "Another entry has replaced it.")
    outcome.notes.append(f"this replaces the earlier proposal for {proposal}, which can be restored under Proposals")
    successor = Proposal.objects.create(section=proposal.section, name=proposal.name, authors=proposal.authors)
    ImportedOperation.objects.filter(proposal=proposal).update(proposal=successor)
    return successor


def _store(author: Author, scope: Scope, proposal: Proposal, submission: _Submission) -> None:
    in_review = proposal.status == Proposal.Status.PENDING
    before = {"entry": proposal.document} if in_review else None
    proposal.row_id = submission.row.pk if submission.row else None
    proposal.base, proposal.document, proposal.addresses = submission.live, submission.document, submission.addresses
    sides = filter(None, (submission.live, submission.document))
    proposal.services = {name: scope.services[name] for entry in sides for name in submission.kind.services_in(entry)}
    proposal.authors = list(dict.fromkeys([*proposal.authors, author.name]))
    proposal.revision += 1
    proposal.proposed_at, proposal.sealed_secrets, proposal.blocked_fields = timezone.now(), b"", []
    proposal.status, proposal.private = submission.status, submission.status != Proposal.Status.PENDING
    proposal.save()
    if submission.secrets:
        proposed_secrets.encrypt_secrets(proposal, submission.secrets)
    # Admins and auditors read the history, so it gets an entry only once that is sent.
    if not proposal.private:
        record_change(author.name, f"proposal for {proposal}", before, {"entry": submission.document})


def _send_dependencies(author: Author, scope: Scope, sent: list[_Submission], outcome: Outcome) -> list[Proposal]:
    """Send for review the drafts without which the sent entries could be neither checked nor used."""
    wanted = {each.key: each.document for each in sent if each.key in scope.waiting}
    found = [each for each in entries.sent_together(wanted, scope.waiting) if each.status != Proposal.Status.PENDING]
    for each in found:
        if each.document and each.section == "capabilities":
            each.document = entries.activated(each.document)
        each.status, each.private, each.proposed_at = Proposal.Status.PENDING, False, timezone.now()
        each.revision += 1
        each.save()
        record_change(author.name, f"proposal for {each}", None, {"entry": each.document})
        secrets = list(proposed_secrets.decrypt_secrets(each))
        outcome.proposals.append(Proposed(each.label, each.name, each.base, each.document, each.pk, secrets, True))
    return found


def _link_teams_and_services(scope: Scope, proposals: list[Proposal]) -> None:
    """Copy `Proposal.services` into the two tables that lists and permissions filter by."""
    team_link = Proposal.teams.through
    for batch in entries.batches(proposals):
        team_link.objects.filter(proposal__in=batch).delete()
        ProposalService.objects.filter(proposal__in=batch).delete()
    teams = ((each, scope.teams[name]) for each in proposals for name in set(each.services.values()))
    team_link.objects.bulk_create(team_link(proposal=each, team=team) for each, team in teams)
    ProposalService.objects.bulk_create(
        ProposalService(proposal=each, name=name) for each in proposals for name in each.services
    )
