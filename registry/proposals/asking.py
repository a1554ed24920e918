"""An owner's write: wording takes effect, and the rest is tried out, rolled back and kept as proposals."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction
from django.utils import timezone

from audit.entries import record_change
from reach_base.exact_json import same
from reach_base.problems import InvalidInput, Problem, raise_if_any
from registry.author import Author
from registry.kinds import KINDS, kind_of
from registry.kinds.base import Document, Kind
from registry.models import Configured, Person, Proposal, Rule
from registry.proposals import entries, sealed
from registry.proposals.closing import close, close_orphans
from registry.proposals.notifications import announce
from registry.proposals.scope import Scope
from registry.secrets import SECRET_NAMES, current_addresses
from registry.writer import Item, Outcome, Proposed, Writer


@dataclass(repr=False, eq=False)
class _Request:
    kind: Kind[Any]
    name: str
    origin: str
    row: Any
    live: Document | None
    # None for a deletion.
    document: Document | None
    secrets: dict[str, str] = field(default_factory=dict)
    addresses: list[str] = field(default_factory=list)

    @property
    def key(self) -> entries.Key:
        return self.kind.section, self.name


def ask(author: Author, person: Person, items: Sequence[Item], delete: Sequence[Configured]) -> tuple[Outcome, bool]:
    """The caller holds the registry's lock. Also returns whether anything was stored."""
    scope = Scope(person)
    kinds = [*(item.kind for item in items), *(kind_of(type(row)) for row in delete)]
    if not scope.teams or not all(kind.open_to_owners for kind in kinds):
        author.require_admin()
    requests = _requests(scope, items, delete)
    outcome = Outcome()
    rules = list(Rule.objects.filter(when__contains="tags"))
    if trials := [each for each in requests if not _only_rewords(each, rules) or _pending_secrets(each, scope)]:
        outcome.notes += _rehearse(author, scope, trials)
    writer = Writer(author)
    reworded = [(each, entry) for each in requests if (entry := _reworded(each, rules)) and not same(entry, each.live)]
    writer.write([Item(each.kind, entry, each.origin) for each, entry in reworded])
    outcome.changes += writer.changes
    for each, entry in reworded:
        each.live = entry
    stored = [_keep(author, scope, each, each in trials, outcome) for each in requests]
    if any(stored):
        close_orphans(author)
    if fresh := {each.id for each in outcome.proposals if each.fresh}:
        announce(author, [proposal for proposal in entries.pending() if proposal.pk in fresh])
    return outcome, any(stored) or bool(outcome.changes)


def _requests(scope: Scope, items: Sequence[Item], delete: Sequence[Configured]) -> list[_Request]:
    wanted: list[tuple[Kind[Any], str, str, Document | None]]
    wanted = [(item.kind, item.document["name"], item.origin, item.document) for item in items]
    wanted += [(kind_of(type(row)), str(row), "", None) for row in delete]
    rows = entries.live_rows((kind.section, name) for kind, name, _, _ in wanted)
    scope.capabilities.update(
        name for kind, name, _, _ in wanted if kind.section == "capabilities" and (kind.section, name) not in rows
    )
    requests, problems = [], []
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
        requests.append(_Request(kind, name, origin, row, live, document))
    raise_if_any(problems)
    return requests


def _reworded(request: _Request, rules: list[Rule]) -> Document | None:
    """The live entry with the request's wording. Tags that a rule reads are more than wording."""
    if request.live is None or request.document is None:
        return None
    guarded = {"tags"} if any(rule.covers(request.name) for rule in rules) else set()
    return entries.overlaid(request.live, request.document, request.kind.owner_fields - guarded)


def _only_rewords(request: _Request, rules: list[Rule]) -> bool:
    return request.document is not None and same(_reworded(request, rules), request.document)


def _rehearse(author: Author, scope: Scope, requests: list[_Request]) -> list[str]:
    """Leaves each request's entry as the store would give it back, with its secrets set apart."""
    beneath = entries.foundations({each.key: each.document for each in requests}, scope.waiting)
    items, doomed = writes_of(beneath)
    inherited = {each.key: _pending_secrets(each, scope) for each in requests}
    items += [Item(each.kind, each.document | inherited[each.key], each.origin) for each in requests if each.document]
    # Copies, since deleting a row clears its id even if that is rolled back.
    doomed += [copy(each.row) for each in requests if each.document is None]
    credentials = KINDS["credentials"]
    with transaction.atomic():
        warned = set(credentials.warnings())
        Writer(author).write(items, doomed)
        rows = entries.live_rows(each.key for each in requests)
        for each in requests:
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


def writes_of(proposals: Iterable[Proposal]) -> tuple[list[Item], list[Configured]]:
    """What to write and what to delete so that these take effect."""
    chosen = entries.by_key(proposals)
    rows = entries.live_rows(chosen)
    items, doomed = [], []
    for key, proposal in chosen.items():
        kind = KINDS[proposal.section]
        if document := entries.merged(proposal, entries.entry_of(kind, rows.get(key))):
            items.append(Item(kind, document | sealed.secrets_of(proposal), f"pending {proposal}: "))
        else:
            doomed.append(rows[key])
    return items, doomed


def _pending_secrets(request: _Request, scope: Scope) -> dict[str, str]:
    """Those of the proposal that is being edited, where they still mean the same and none is given anew."""
    proposal = scope.waiting.get(request.key)
    if not (proposal and proposal.document and request.document):
        return {}
    changed = set(entries.differing(proposal.document, request.document))
    names = () if changed & {"service", "type"} else ("secret",) if "config" in changed else SECRET_NAMES
    return {name: value for name, value in sealed.secrets_of(proposal).items() if name in set(names) - changed}


def _keep(author: Author, scope: Scope, request: _Request, tried: bool, outcome: Outcome) -> bool:
    """Make the pending proposal say what the request does. Returns whether that changed anything."""
    proposal = scope.waiting.get(request.key)
    if not tried or (same(request.document, request.live) and not request.secrets):
        if proposal:
            close(author, proposal, Proposal.Status.WITHDRAWN)
            outcome.notes.append(f"the proposal for {proposal} is withdrawn, as this asks for what is live")
        return bool(proposal)
    proposal = proposal or Proposal(section=request.kind.section, name=request.name)
    fresh = not (proposal.pk and _says(proposal, request))
    if fresh:
        _store(author, scope, proposal, request)
    label = request.kind.label
    proposed = Proposed(label, request.name, request.live, request.document, proposal.pk, list(request.secrets), fresh)
    outcome.proposals.append(proposed)
    return fresh


def _says(proposal: Proposal, request: _Request) -> bool:
    stands = [entries.merged(proposal, request.live), sealed.secrets_of(proposal), proposal.addresses]
    wanted = [request.document, request.secrets, request.addresses]
    return same(stands, wanted) and not entries.conflicts(proposal, request.live)


def _store(author: Author, scope: Scope, proposal: Proposal, request: _Request) -> None:
    before = {"entry": proposal.document} if proposal.pk else None
    proposal.row_id = request.row.pk if request.row else None
    proposal.base, proposal.document, proposal.addresses = request.live, request.document, request.addresses
    proposal.services = {name: scope.services[name] for name in _services(request)}
    proposal.authors = list(dict.fromkeys([*proposal.authors, author.name]))
    proposal.revision += 1
    proposal.proposed_at, proposal.sealed_secrets = timezone.now(), b""
    proposal.save()
    proposal.teams.set([scope.teams[team] for team in proposal.services.values()])
    if request.secrets:
        sealed.seal(proposal, request.secrets)
    record_change(author.name, f"proposal for {proposal}", before, {"entry": request.document})


def _services(request: _Request) -> Iterator[str]:
    for entry in (request.live, request.document):
        yield from request.kind.services_in(entry) if entry else ()
