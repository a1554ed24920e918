"""Ends proposals: the one way, and the ones that nothing could publish any more."""

from datetime import timedelta

from django.utils import timezone

from audit.entries import record_change
from registry.author import Author
from registry.kinds import KINDS
from registry.models import Proposal, Service
from registry.proposals.entries import by_key, live_rows, pending

# For its authors to read why. The history keeps the decision, and what was published.
KEPT_FOR = timedelta(days=90)


def close(author: Author, proposal: Proposal, status: Proposal.Status, reason: str = "") -> None:
    proposal.status, proposal.reason = status, reason
    proposal.decided_by, proposal.decided_at = author.name, timezone.now()
    proposal.sealed_secrets = b""
    proposal.save()
    after = {"status": status.value, "reason": reason, "authors": proposal.authors}
    record_change(author.name, f"proposal for {proposal}", {"status": Proposal.Status.PENDING.value}, after)


def close_orphans(author: Author) -> None:
    """Or a proposal would hold a name, or come to act on something that is no longer its team's."""
    waiting = by_key(pending())
    if not waiting:
        return
    rows = live_rows(waiting)
    teams = {name: each.services[name] for (section, name), each in waiting.items() if section == "services"}
    teams = {name: team for name, team in teams.items() if waiting["services", name].base is None}
    teams |= dict(Service.objects.values_list("name", "team__name"))
    for key, proposal in waiting.items():
        kind, row = KINDS[proposal.section], rows.get(key)
        present = kind.services_in(kind.document(row)) if row else []
        if (row.pk if row else None) != proposal.row_id:
            reason = "It has been deleted." if proposal.row_id else "Its name has been taken."
        elif any(teams.get(name) != team for name, team in proposal.services.items()):
            reason = "Its service is gone, or is no longer your team's."
        elif any(teams[name] not in proposal.services.values() for name in present):
            reason = "It is no longer your team's."
        else:
            continue
        close(author, proposal, Proposal.Status.DECLINED, reason)


def prune_proposals() -> None:
    Proposal.objects.filter(decided_at__lt=timezone.now() - KEPT_FOR).delete()
