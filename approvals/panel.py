"""The people who decide on one request. It is worked out anew each time, so a lost right counts at once."""

from dataclasses import dataclass
from typing import Any

from django.db.models import Max, QuerySet

from approvals.models import ApprovalRequest
from registry.access.approvers import approver_prefetches, eligible_approvers, people_behind
from registry.models import Capability, Person
from registry.roles import Role, is_admin

# The reason that marks a test of something unpublished. Its name is the tester's choice, so it selects no approvers.
UNREVIEWED = "this is an unreviewed request, and the rules of other tools have not been applied to it"


@dataclass(frozen=True)
class Panel:
    # Everyone who may see the request and reject it.
    members: list[Person]
    # The members who may also approve it, which leaves out the person it was made for.
    approvers: list[Person]
    quorum: int

    @property
    def can_reach_quorum(self) -> bool:
        return len(self.approvers) >= self.quorum


def panel_of(request: ApprovalRequest) -> Panel:
    unreviewed = UNREVIEWED in request.reasons
    capability = None if unreviewed else _capabilities().filter(name=request.capability).first()
    admins = Person.objects.filter(groups__name=Role.ADMIN, is_active=True)
    members = eligible_approvers(capability) if capability else list(admins)
    own = people_behind(request.user, members)
    approvers = [person for person in members if person not in own]
    quorum = highest_quorum(request.services) if unreviewed else capability.quorum if capability else 1
    # Raising a quorum applies to what is waiting. Lowering it does not.
    return Panel(members, approvers, max(request.quorum, quorum))


def highest_quorum(services: list[str]) -> int:
    return Capability.objects.filter(routes__service__name__in=services).aggregate(most=Max("quorum"))["most"] or 1


def may_decide(person: Any) -> bool:
    """Whether the person has a role that decides on requests at all."""
    return person.has_perm("approvals.decide_request")


def visible_requests(person: Person) -> QuerySet[ApprovalRequest]:
    """What the person may decide on, now or when it was open."""
    if is_admin(person):
        return ApprovalRequest.objects.all()
    if not may_decide(person):
        return ApprovalRequest.objects.none()
    waiting = ApprovalRequest.objects.filter(state=ApprovalRequest.State.PENDING).values("capability")
    theirs = [row.name for row in _capabilities().filter(name__in=waiting) if person in eligible_approvers(row)]
    voted = ApprovalRequest.objects.filter(pk__in=person.votes.values("request")).exclude(state="pending")
    named = ApprovalRequest.objects.filter(capability__in=theirs)
    unreviewed = [pk for pk, reasons in named.values_list("pk", "reasons") if UNREVIEWED in reasons]
    return named.exclude(pk__in=unreviewed) | voted


def _capabilities() -> QuerySet[Capability]:
    return Capability.objects.prefetch_related("routes__service", *approver_prefetches(Capability))
