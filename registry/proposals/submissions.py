"""Turns an owner's write into proposals, after checking it with a write that is rolled back.

A change to wording alone needs no review, and is written at once.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any

from django.db import transaction
from django.utils import timezone

from audit.history.entries import record_change
from reach_base.exact_json import same
from reach_base.problems import InvalidInput, Problem, raise_if_any
from reach_base.store import statements
from registry.credentials.secrets import SECRET_NAMES, current_addresses
from registry.manifests.kinds import KINDS, kind_of
from registry.manifests.kinds.base import Document, Kind, WriteContext
from registry.manifests.writer import Item, Outcome, Proposed, Writer
from registry.models import Configured, ImportedOperation, Person, Proposal, ProposalService, Rule
from registry.proposals import entries, proposed_secrets, transitions
from registry.proposals.entries import differing_fields
from registry.proposals.scope import Scope
from registry.proposals.transitions import set_status
from registry.roles import Author

_PENDING = Proposal.Status.PENDING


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
    # The fields that the owner may change without review. Tags that a rule reads are not among them.
    wording: frozenset[str]
    # The open proposal's secrets that it keeps.
    inherited: dict[str, str]
    secrets: dict[str, str] = field(default_factory=dict)
    addresses: list[str] = field(default_factory=list)
    status: Proposal.Status = _PENDING

    @property
    def key(self) -> entries.Key:
        return self.kind.section, self.name

    @property
    def only_rewords(self) -> bool:
        return bool(self.live and self.document and self.wording >= set(differing_fields(self.live, self.document)))

    @property
    def is_proposal(self) -> bool:
        return bool(self.secrets) or not same(self.document, self.live)


class Submitter:
    """Makes an owner's write in two steps: it is checked and prepared without the lock, and then `store`d under it."""

    def __init__(self, author: Author, person: Person, items: Sequence[Item], delete: Sequence[Configured]) -> None:
        self._author, self._scope, self.outcome = author, Scope(person), Outcome()
        kinds = [*(item.kind for item in items), *(kind_of(type(row)) for row in delete)]
        if not self._scope.teams or not all(kind.open_to_owners for kind in kinds):
            author.require_admin()
        self._submissions = _checked_submissions(self._scope, items, delete)
        self._to_check = [each for each in self._submissions if not each.only_rewords or each.inherited]
        needed = entries.dependencies({each.key: each.document for each in self._to_check}, self._scope.waiting)
        items, self._deletions = transitions.writes_to_publish(needed)
        for each in self._to_check:
            if each.document:
                items.append(Item(each.kind, each.document | each.inherited, each.origin))
            else:  # A copy, since deleting a row clears its id even if that is rolled back.
                self._deletions.append(copy(each.row))
        self._dry_writer = Writer(WriteContext(author), items)
        self._dry_writer.prepare()

    def store(self, intent: Intent) -> bool:
        """Store the proposals, and fill in `outcome`. Returns whether anything was stored."""
        author, waiting, outcome = self._author, self._scope.waiting, self.outcome
        if self._to_check:
            self._dry_run()
        for each in self._submissions:
            each.status = _next_status(waiting.get(each.key), intent)
        # Wording that comes with another change may describe it, so the two wait together.
        sent = [each for each in self._submissions if each.status == _PENDING]
        reworded = [each for each in sent if each.only_rewords and not each.secrets]
        writer = Writer(WriteContext(author), [Item(each.kind, each.document, each.origin) for each in reworded])
        writer.write()
        outcome.changes += writer.changes
        for each in reworded:
            each.live = each.document
        stored = [each for each in self._submissions if self._update_proposal(each, intent)]
        Proposal.objects.bulk_create(each for each in waiting.values() if not each.pk)
        self._link_teams_and_services([waiting[each.key] for each in stored if each.key in waiting])
        fresh = {each.key for each in stored}
        for each in self._submissions:
            if each.is_proposal:
                change = each.kind.label, each.name, each.live, each.document
                proposed = Proposed(*change, waiting[each.key].pk, list(each.secrets), each.key in fresh)
                (outcome.proposals if each.status == _PENDING else outcome.drafts).append(proposed)
        announced = [each for key, each in waiting.items() if key in fresh and each.status == _PENDING]
        announced += self._send_dependencies([each for each in sent if each not in reworded])
        if stored or outcome.changes:
            only_tools = all(each.kind.section == "capabilities" for each in self._submissions)
            transitions.reconcile_proposals(author, outcome.changes if only_tools else None)
        if announced:
            transitions.announce(author, announced)
        return bool(stored or outcome.changes or announced)

    def _dry_run(self) -> None:
        """Validate by writing and rolling back. Each entry is replaced by its stored form, without its secrets."""
        credentials = KINDS["credentials"]
        with transaction.atomic():
            warned = set(credentials.warnings())
            self._dry_writer.write(self._deletions)
            written = {(change.label, change.name): change.after for change in self._dry_writer.changes}
            for each in self._to_check:
                if each.document and each.kind is credentials:
                    row, given = credentials.rows().get(name=each.name), each.document | each.inherited
                    each.document = entries.entry_of(credentials, row)
                    if not (each.row and each.row.secret_set_at == row.secret_set_at):
                        each.secrets = {name: given[name] for name in SECRET_NAMES if name in given}
                        each.addresses = current_addresses(row)
                        if each.inherited and each.addresses != self._scope.waiting[each.key].addresses:
                            problem = Problem("secret", "must be given again, as an address has changed")
                            raise InvalidInput(problem.under(each.origin))
                elif each.document:
                    after = written.get((each.kind.label, each.name))
                    each.document = each.kind.with_defaults(after) if after else each.live
            caused = (text for text in credentials.warnings() if text not in warned)
            self.outcome.notes += [f"once this is published, {text}" for text in caused]
            transaction.set_rollback(True)

    def _update_proposal(self, submission: _Submission, intent: Intent) -> bool:
        """Create, edit or end the open proposal to match the submission. Returns whether anything changed."""
        author, waiting, notes = self._author, self._scope.waiting, self.outcome.notes
        proposal = waiting.get(submission.key)
        if not submission.is_proposal:
            # A program that sends its unchanged entry at each start must not end the team's draft.
            if not proposal or intent is Intent.REWORD or (intent is Intent.REPLACE and proposal.status != _PENDING):
                return False
            del waiting[submission.key]
            if proposal.document and same(entries.merged_entry(proposal, submission.live), submission.live):
                set_status(author, proposal, Proposal.Status.PUBLISHED)  # All that it asked for is live.
            else:
                set_status(author, proposal, Proposal.Status.WITHDRAWN)
                notes.append(f"the proposal for {proposal} is withdrawn, as this asks for what is live")
            return True
        differs = not (proposal and _already_matches(proposal, submission))
        if proposal and differs and intent is Intent.REPLACE and _would_lose_work(proposal, submission):
            proposal = _replace_proposal(author, proposal, self.outcome)
        elif proposal and proposal.status == _PENDING and submission.status != _PENDING:
            others = transitions.take_out_of_review(author, [proposal], waiting, Proposal.Status.DRAFT)
            notes += [f"{each} is a draft again, and no longer in review" for each in (proposal, *others)]
        proposal = waiting[submission.key] = proposal or Proposal(section=submission.kind.section, name=submission.name)
        if fresh := differs or proposal.status != submission.status:
            _store(author, self._scope, proposal, submission)
        return fresh

    def _send_dependencies(self, sent: list[_Submission]) -> list[Proposal]:
        """Send for review the drafts without which the sent entries could be neither checked nor used."""
        waiting = self._scope.waiting
        wanted = {each.key: each.document for each in sent if each.key in waiting}
        found = [each for each in entries.sent_together(wanted, waiting) if each.status != _PENDING]
        for each in found:
            if each.document and each.section == "capabilities":
                each.document = entries.activated(each.document)
            each.status, each.private, each.proposed_at = _PENDING, False, timezone.now()
            each.revision += 1
            each.save()
            record_change(self._author.name, f"proposal for {each}", None, {"entry": each.document})
            secrets = list(proposed_secrets.decrypt_secrets(each))
            proposed = Proposed(each.label, each.name, each.base, each.document, each.pk, secrets, True)
            self.outcome.proposals.append(proposed)
        return found

    def _link_teams_and_services(self, proposals: list[Proposal]) -> None:
        """Copy `Proposal.services` into the two tables that lists and permissions filter by."""
        team_link, teams, rows = Proposal.teams.through, self._scope.teams, list[Any]()
        for batch in entries.batches([each.pk for each in proposals]):
            team_link.objects.filter(proposal__in=batch).delete()
            ProposalService.objects.filter(proposal__in=batch).delete()
        for each in proposals:
            new_row = partial(statements.new, proposal_id=each.pk)
            rows += [new_row(team_link, team_id=teams[name].pk) for name in set(each.services.values())]
            rows += [new_row(ProposalService, name=name) for name in each.services]
        statements.execute_all(sorted(map(statements.inserting, rows), key=lambda statement: statement.sql))


def _next_status(proposal: Proposal | None, intent: Intent) -> Proposal.Status:
    if intent not in (Intent.DRAFT, Intent.SAVE):
        return _PENDING
    if proposal is None or (intent is Intent.DRAFT and proposal.status == _PENDING):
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
    rules = list(Rule.objects.filter(when__contains="tags"))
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
        wording = kind.owner_fields - {"tags" for rule in rules if live and rule.covers(name)}
        inherited = _pending_secrets(scope.waiting.get((kind.section, name)), document)
        submissions.append(_Submission(kind, name, origin, row, live, document, wording, inherited))
    raise_if_any(problems)
    return submissions


def _pending_secrets(proposal: Proposal | None, document: Document | None) -> dict[str, str]:
    """Return the open proposal's secrets that the new entry neither replaces nor makes meaningless."""
    if not (proposal and proposal.document and document):
        return {}
    changed = set(differing_fields(proposal.document, document))
    names = () if changed & {"service", "type"} else ("secret",) if "config" in changed else SECRET_NAMES
    secrets = proposed_secrets.decrypt_secrets(proposal)
    return {name: value for name, value in secrets.items() if name in set(names) - changed}


def _already_matches(proposal: Proposal, submission: _Submission) -> bool:
    entry, secrets = entries.merged_entry(proposal, submission.live), proposed_secrets.decrypt_secrets(proposal)
    wanted = [submission.document, submission.secrets, submission.addresses]
    return same([entry, secrets, proposal.addresses], wanted) and not entries.conflicts(proposal, submission.live)


def _would_lose_work(proposal: Proposal, submission: _Submission) -> bool:
    """Whether replacing the proposal would lose unsent work, or a change that the submission does not repeat."""
    if proposal.status != _PENDING or not (proposal.document and submission.document):
        return True
    blank = submission.kind.with_defaults({})
    asked = set(differing_fields(submission.live or blank, submission.document))
    return not asked.issuperset(differing_fields(proposal.base or blank, proposal.document))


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
    in_review = proposal.status == _PENDING
    before = {"entry": proposal.document} if in_review else None
    proposal.row_id = submission.row.pk if submission.row else None
    proposal.base, proposal.document, proposal.addresses = submission.live, submission.document, submission.addresses
    sides = filter(None, (submission.live, submission.document))
    proposal.services = {name: scope.services[name] for entry in sides for name in submission.kind.services_in(entry)}
    proposal.authors = list(dict.fromkeys([*proposal.authors, author.name]))
    proposal.revision += 1
    proposal.proposed_at, proposal.sealed_secrets, proposal.blocked_fields = timezone.now(), b"", []
    proposal.status, proposal.private = submission.status, submission.status != _PENDING
    if proposal.pk or proposal.section != "capabilities":  # New tools are inserted together afterwards.
        proposal.save()
    if submission.secrets:
        proposed_secrets.encrypt_secrets(proposal, submission.secrets)
    # Admins and auditors read the history, so it gets an entry only once that is sent.
    if not proposal.private:
        record_change(author.name, f"proposal for {proposal}", before, {"entry": submission.document})
