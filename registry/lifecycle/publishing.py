"""A reviewer's decisions: publishing proposals, or requesting changes. Each is atomic, and raises `InvalidInput`."""

from collections.abc import Collection, Iterator, Mapping

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from reach_base.exact_json import value_problems
from reach_base.problems import InvalidInput, Problem, invalid, raise_if_any
from registry.credentials.secrets import current_addresses
from registry.lifecycle.review import Review, reviews_of
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import WriteContext
from registry.manifests.writer import Item, Outcome, Writer, check_items, warnings
from registry.models import Credential, Proposal
from registry.proposals import entries
from registry.proposals.scope import reviewable
from registry.proposals.transitions import reconcile_proposals, set_status, take_out_of_review, writes_to_publish
from registry.roles import Author
from registry.snapshot import CapabilityEntry
from registry.version import changing_registry, current_version, note_capability_edit, read_unlocked

MAX_REASON_LENGTH = 2000
TRIES = 10


class _Plan:
    """The reviews and prepared writes for publishing some proposals. Making one changes nothing."""

    def __init__(self, author: Author, proposals: list[Proposal], agents: Collection[str]) -> None:
        self.reviews = reviews_of(proposals)
        self.items, self.deletions = writes_to_publish(review.proposal for review in self.reviews)
        tools = [review.capability for review in self.reviews if review.capability]
        self.items += [item for agent in dict.fromkeys(agents) for tool in tools for item in grants_for(agent, tool)]
        self.warned = set(self.warnings())
        proposers = {each.name: each.authors for each in proposals if each.section == "capabilities"}
        self.writer = Writer(WriteContext(author, proposers=proposers), self.items)
        if not any(item.problems for item in self.items):
            self.writer.prepare()

    def warnings(self) -> list[str]:
        return warnings(None if self.deletions else self.items)


def publish(author: Author, seen: Mapping[int, str], grant_to: Collection[str] = ()) -> Outcome:
    """Make proposals take effect, and grant each tool to the agents in `grant_to`, in one transaction.

    `seen` maps each proposal's id to the token of the review that was shown, so that nothing is published unseen.
    """
    if grant_to:
        author.require_admin()
    for _try in range(TRIES):
        # On SQLite every call waits for the lock, so as much as can be is done before and after it.
        version = current_version()
        plan = read_unlocked(lambda: _Plan(author, select_proposals(_reviewable(author), seen), grant_to))
        with changing_registry():
            if current_version() == version + 1:
                writer = _publish(author, plan, seen)
                break
            transaction.set_rollback(True)  # Someone else came in between.
    else:
        raise invalid(_("Others keep changing the configuration. Nothing was published: try again."))
    if not author.is_admin:
        return Outcome([change for change in writer.changes if change.label == "capability"])
    brought = [text for text in read_unlocked(plan.warnings) if text not in plan.warned]
    return Outcome(writer.changes, [*writer.context.notes, *brought])


def _publish(author: Author, plan: _Plan, seen: Mapping[int, str]) -> Writer:
    select_proposals(_reviewable(author), seen)
    raise_if_any(problem for review in plan.reviews for problem in _refusals(author, review, seen))
    check_items(plan.items)
    writer = plan.writer
    writer.write(plan.deletions)
    # A secret may have been given for a proposed address, while the service still has its old one.
    raise_if_any(
        Problem(str(each), _("Its secret is for its service's new address. Publish the two together."))
        for each in (review.proposal for review in plan.reviews if review.new_secrets)
        if current_addresses(Credential.objects.get(name=each.name)) != each.addresses
    )
    for review in plan.reviews:
        set_status(author, review.proposal, Proposal.Status.PUBLISHED)
    reconcile_proposals(author, writer.changes)
    if writer.only_capabilities:
        note_capability_edit()
    return writer


def request_changes(author: Author, ids: Collection[int], reason: str) -> list[Proposal]:
    """Hand proposals back to their teams, to fix and send again. Also returns those that went back with them."""
    reason = checked_reason(reason)
    with changing_registry():
        found = select_proposals(_reviewable(author), ids)
        waiting = entries.by_key(entries.pending())
        others = take_out_of_review(author, found, waiting, Proposal.Status.CHANGES_REQUESTED, reason)
        note_capability_edit()
    return [*found, *others]


def checked_reason(reason: str) -> str:
    if not reason.strip() or len(reason) > MAX_REASON_LENGTH:
        text = _("Say why, in at most %(count)d characters. Whoever asked will read it.")
        raise InvalidInput(Problem("reason", text % {"count": MAX_REASON_LENGTH}))
    raise_if_any(value_problems({"reason": reason}))
    return reason.strip()


def _reviewable(author: Author) -> QuerySet[Proposal]:
    return reviewable(author.person) if author.person else entries.pending()


def select_proposals(allowed: QuerySet[Proposal], ids: Collection[int]) -> list[Proposal]:
    """Load the proposals with these ids, all of which must be among the allowed."""
    wanted = sorted(set(ids))
    if not wanted:
        raise invalid(_("Choose at least one proposal."))
    found = [proposal for batch in entries.batches(wanted) for proposal in allowed.filter(pk__in=batch)]
    if len(found) < len(wanted):
        raise invalid(_("A proposal is no longer waiting, or is not yours to decide on."))
    return found


def _refusals(author: Author, review: Review, seen: Mapping[int, str]) -> Iterator[Problem]:
    subject = str(review.proposal)
    if review.token != seen[review.proposal.pk]:
        yield Problem(subject, _("This, or what it affects, has changed since you opened it. Review it again."))
    elif refusal := review.refusal(author):
        yield Problem(subject, refusal)
    for needed in review.needs:
        if needed.base is None and needed.section != "credentials" and review.after and needed.pk not in seen:
            yield Problem(subject, _("It needs %(other)s, which is not published yet.") % {"other": needed})
    for credential in review.moved_credentials:
        if credential.pk not in seen:
            text = _("Its calls would fail without the new secret of %(other)s. Publish the two together.")
            yield Problem(subject, text % {"other": credential})


def grants_for(agent: str, tool: CapabilityEntry) -> list[Item]:
    """Build a grant for each of a tool's services. It names the action, so a read that becomes a write is closed."""
    services = dict.fromkeys(route.service for route in tool.routes)
    entries = ({"subject": agent, "action": str(tool.action), "resource": f"{each}/{tool.name}"} for each in services)
    return [Item(KINDS["grants"], entry, f"grant of {tool.name}: ") for entry in entries]
