"""Changes the status of proposals, keeps the open ones in step with other changes, and notifies admins."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from audit.history.entries import record_change
from reach_base.messages import Message
from registry.channels import notify
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import all_names
from registry.manifests.writer import Change, Item
from registry.models import Configured, Person, Proposal, Service, Team
from registry.proposals import entries, proposed_secrets
from registry.proposals.proposed_secrets import as_proposed, entry_addresses
from registry.roles import Author, Role

# For its authors to read why, or to restore it. The history keeps the decision, and what was published.
KEPT_FOR = timedelta(days=90)
_PENDING = Proposal.Status.PENDING
# An import can propose a thousand at once.
NAMES_SHOWN = 5


def set_status(author: Author, proposal: Proposal, status: Proposal.Status, reason: str = "") -> None:
    """Take a proposal out of review, or end it. An ended proposal keeps its entry, and loses its secrets."""
    before = {"status": str(proposal.status)}
    if not proposal.private:
        after = {"status": status.value, "reason": reason, "authors": proposal.authors}
        record_change(author.name, f"proposal for {proposal}", before, after)
    proposal.status, proposal.reason = status, reason
    if status == Proposal.Status.DRAFT:
        proposal.private, proposal.decided_by, proposal.decided_at = True, "", None
    else:
        proposal.decided_by, proposal.decided_at = author.name, timezone.now()
    if not proposal.is_open:
        proposal.sealed_secrets, proposal.blocked_fields = b"", []
    proposal.save()


def take_out_of_review(
    author: Author,
    chosen: list[Proposal],
    waiting: dict[entries.Key, Proposal],
    status: Proposal.Status,
    reason: str = "",
) -> list[Proposal]:
    """Hand proposals back to their teams, along with those that depend on them. Returns the latter."""
    others = [each for each in entries.dependents(chosen, waiting) if each.status == _PENDING]
    for proposal in chosen:
        set_status(author, proposal, status, reason)
    for proposal in others:
        set_status(author, proposal, status, reason and f"It came back with something that it needs: {reason}")
    return others


def reconcile_proposals(author: Author, changes: Sequence[Change] | None = None) -> list[Proposal]:
    """Close the open proposals that nothing could publish any more, and mark those that an edit has blocked.

    Otherwise a proposal would hold a name, or come to act on something that is no longer its team's.
    Given `changes`, only the proposals that those can affect are read. Returns the ones that it closed.
    """
    if changes is None or any(change.label in ("service", "team") for change in changes):
        waiting = entries.by_key(entries.open_proposals())
    else:
        names = entries.batches([change.name for change in changes if change.label in ("capability", "credential")])
        waiting = entries.by_key(each for batch in names for each in entries.open_proposals().filter(name__in=batch))
    if not waiting:
        return []
    rows = entries.live_rows(waiting)
    of_services = list(entries.open_proposals().filter(section="services"))
    live = {service.name: service for service in Service.objects.select_related("team")}
    existing = all_names(Team)
    teams: dict[str, str | None] = {
        each.name: team for each in of_services if each.base is None and (team := each.services[each.name]) in existing
    }
    teams |= {name: service.team.name if service.team else None for name, service in live.items()}
    closed = []
    for key, proposal in waiting.items():
        if reason := _why_orphaned(proposal, rows.get(key), teams):
            set_status(author, proposal, Proposal.Status.DECLINED, reason)
            closed.append(proposal)
    remaining = [each for each in of_services if each not in closed]
    as_drafted = as_proposed(live, remaining)
    # A move that is still a draft is no concern of a secret that is in review.
    as_sent = as_proposed(live, (each for each in remaining if each.status == _PENDING or each.base is None))
    for key, proposal in waiting.items():
        if proposal.is_open:
            entry = entries.entry_of(KINDS[proposal.section], rows.get(key))
            fields = entries.conflicts(proposal, entry)
            wanted = proposal.sealed_secrets and entries.merged_entry(proposal, entry)
            services = as_sent if proposal.status == _PENDING else as_drafted
            if wanted and entry_addresses(wanted, services) != proposal.addresses:
                fields.append("secret")
            if fields != proposal.blocked_fields:
                proposal.blocked_fields = fields
                proposal.save(update_fields=["blocked_fields"])
    return closed


def _why_orphaned(proposal: Proposal, row: Configured | None, teams: dict[str, str | None]) -> str:
    """Say why a proposal can never be published, or return "" if it still can."""
    kind = KINDS[proposal.section]
    if (row.pk if row else None) != proposal.row_id:
        return "It has been deleted." if proposal.row_id else "Its name has been taken."
    if any(teams.get(name) != team for name, team in proposal.services.items()):
        return "Its service is gone, or is no longer your team's."
    present = kind.services_in(kind.document(row)) if row else []
    has_left = any(teams[name] not in proposal.services.values() for name in present)
    return "It is no longer your team's." if has_left else ""


def prune_proposals() -> None:
    Proposal.objects.filter(decided_at__lt=timezone.now() - KEPT_FOR).exclude(status__in=Proposal.OPEN).delete()


def announce(author: Author, proposals: Sequence[Proposal]) -> None:
    """Notify the admins that proposals wait for review. What they would change stays out of chat and mail."""
    names = ", ".join(map(str, proposals[:NAMES_SHOWN]))
    more = f" and {len(proposals) - NAMES_SHOWN} more" if len(proposals) > NAMES_SHOWN else ""
    facts = (("Proposed by", author.name), ("What", names + more))
    services = {name for proposal in proposals for name in proposal.services}
    notify_admins(facts, {"proposals": [each.pk for each in proposals]}, services)


def notify_admins(facts: tuple[tuple[str, str], ...], data: dict[str, list[int]], services: set[str]) -> None:
    link = settings.REACH_PUBLIC_URL and f"{settings.REACH_PUBLIC_URL}/admin/reviews/"
    message = Message("Review needed", facts, link, "Review", data)
    admins = Person.objects.filter(groups__name=Role.ADMIN, is_active=True)
    notify("review.requested", message, service_names=sorted(services), emails=[person.email for person in admins])


def writes_to_publish(proposals: Iterable[Proposal]) -> tuple[list[Item], list[Configured]]:
    """Return the items to write and the rows to delete so that these proposals take effect."""
    chosen = entries.by_key(proposals)
    rows = entries.live_rows(chosen)
    items, deletions = [], []
    for key, proposal in chosen.items():
        kind = KINDS[proposal.section]
        if document := entries.merged_entry(proposal, entries.entry_of(kind, rows.get(key))):
            items.append(Item(kind, document | proposed_secrets.decrypt_secrets(proposal), f"pending {proposal}: "))
        else:
            deletions.append(rows[key])
    return items, deletions
