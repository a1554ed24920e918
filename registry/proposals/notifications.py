"""Tells admins that something waits for review. What it would change stays out of chat and mail."""

from collections.abc import Sequence

from django.conf import settings

from reach_base.messages import Message
from registry.access.author import Author
from registry.channels import notify
from registry.models import AccessRequest, Person, Proposal
from registry.roles import Role

# An import can propose a thousand at once.
NAMES_SHOWN = 5


def announce(author: Author, proposals: Sequence[Proposal]) -> None:
    names = ", ".join(map(str, proposals[:NAMES_SHOWN]))
    more = f" and {len(proposals) - NAMES_SHOWN} more" if len(proposals) > NAMES_SHOWN else ""
    facts = (("Proposed by", author.name), ("What", names + more))
    services = {name for proposal in proposals for name in proposal.services}
    _tell_admins(facts, {"proposals": [each.pk for each in proposals]}, services)


def announce_request(request: AccessRequest) -> None:
    """The member's own words stay out too."""
    facts = (("Asked by", request.person.username), ("What", f"access to {request.capability}"))
    services = set(request.capability.routes.values_list("service__name", flat=True))
    _tell_admins(facts, {"proposals": [], "access_requests": [request.pk]}, services)


def _tell_admins(facts: tuple[tuple[str, str], ...], data: dict[str, list[int]], services: set[str]) -> None:
    link = settings.REACH_PUBLIC_URL and f"{settings.REACH_PUBLIC_URL}/admin/reviews/"
    message = Message("Review needed", facts, link, "Review", data)
    admins = Person.objects.filter(groups__name=Role.ADMIN, is_active=True)
    notify("review.requested", message, service_names=sorted(services), emails=[person.email for person in admins])
