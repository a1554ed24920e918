"""What Home says about reviews, and about a team's tools that wait for the team itself."""

from collections.abc import Iterator
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import ngettext

from reach_base.pages.display import page_url, tool_url
from reach_site.console.reviews.views import count_to_review
from registry.access.ownership import owned_capabilities, owned_services
from registry.admin.base import person_of
from registry.models import Capability, Person, Proposal, Service
from registry.proposals.entries import blocked
from registry.proposals.scope import own_proposals
from registry.roles import Role, is_admin, roles_of

NAMES_SHOWN = 3


def about_tools(request: HttpRequest) -> Iterator[tuple[str, str]]:
    proposals, requests = count_to_review(request)
    if proposals:
        text = ngettext("%d proposal is waiting for review", "%d proposals are waiting for review", proposals)
        yield text % proposals, reverse("reviews")
    if requests:
        text = ngettext("%d request for access is waiting", "%d requests for access are waiting", requests)
        yield text % requests, reverse("reviews")
    person = person_of(request)
    if Role.OWNER in roles_of(person):
        yield from _for_owners(person)


def _for_owners(person: Person) -> Iterator[tuple[str, str]]:
    own = Proposal.objects.none() if is_admin(person) else own_proposals(person)
    if count := (rows := own.filter(status=Proposal.Status.CHANGES_REQUESTED)).count():
        text = ngettext("Changes are requested on %d proposal", "Changes are requested on %d proposals", count)
        yield _notice(text, count, rows, page_url(Proposal, "changelist", stage=Proposal.Status.CHANGES_REQUESTED))
    if count := (rows := blocked(own)).count():
        text = ngettext("%d proposal is blocked by someone's edit", "%d proposals are blocked by someone's edit", count)
        yield _notice(text, count, rows, page_url(Proposal, "changelist", stage="blocked"))
    if count := (rows := own.filter(status=Proposal.Status.DRAFT)).count():
        text = ngettext("%d draft has not been sent for review", "%d drafts have not been sent for review", count)
        yield _notice(text, count, rows, page_url(Proposal, "changelist", stage=Proposal.Status.DRAFT))
    if count := (tools := owned_capabilities(person).filter(state=Capability.State.DISABLED)).count():
        text = ngettext("%d tool is disabled", "%d tools are disabled", count)
        yield _notice(text, count, tools, page_url(Capability, "changelist", state__exact=Capability.State.DISABLED))
    if count := (services := owned_services(person).filter(enabled=False)).count():
        text = ngettext("%d service is disabled, with its tools", "%d services are disabled, with their tools", count)
        yield _notice(text, count, services, page_url(Service, "changelist", enabled__exact="0"))


def _notice(text: str, count: int, rows: QuerySet[Any], list_url: str) -> tuple[str, str]:
    """Names the first few. It leads to their list, or to the home page of a single tool."""
    first = list(rows[:NAMES_SHOWN])
    names = ", ".join(row.name for row in first)
    tools = [row for row in first if isinstance(row, Capability) or getattr(row, "section", "") == "capabilities"]
    url = tool_url(tools[0].name) if count == 1 and tools else list_url
    return f"{text % count}: {names}{', …' if count > NAMES_SHOWN else ''}", url
