"""Tells admins that something waits for review. What it would change stays out of chat and mail."""

from collections.abc import Sequence

from django.conf import settings

from reach_base.messages import Message
from registry.author import Author
from registry.channels import notify
from registry.models import Person, Proposal
from registry.roles import Role

# An import can propose a thousand at once.
NAMES_SHOWN = 5


def announce(author: Author, proposals: Sequence[Proposal]) -> None:
    names = ", ".join(map(str, proposals[:NAMES_SHOWN]))
    more = f" and {len(proposals) - NAMES_SHOWN} more" if len(proposals) > NAMES_SHOWN else ""
    link = settings.REACH_PUBLIC_URL and f"{settings.REACH_PUBLIC_URL}/admin/reviews/"
    facts = (("Proposed by", author.name), ("What", names + more))
    message = Message("Review needed", facts, link, "Review", {"proposals": [each.pk for each in proposals]})
    services = sorted({name for proposal in proposals for name in proposal.services})
    admins = Person.objects.filter(groups__name=Role.ADMIN, is_active=True)
    notify("review.requested", message, service_names=services, emails=[person.email for person in admins])
