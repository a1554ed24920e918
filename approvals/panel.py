"""The people who decide on one request. It is worked out anew each time, so a lost right counts at once."""

from dataclasses import dataclass

from django.db.models import QuerySet

from approvals.models import ApprovalRequest
from registry.approvers import approver_prefetches, eligible_approvers
from registry.models import Capability, Person
from registry.roles import Role, is_admin
from registry.user_links import people_behind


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
    capability = _capabilities().filter(name=request.capability).first()
    admins = Person.objects.filter(groups__name=Role.ADMIN, is_active=True)
    members = eligible_approvers(capability) if capability else list(admins)
    own = people_behind(request.user, members)
    approvers = [person for person in members if person not in own]
    # Raising a quorum applies to what is waiting. Lowering it does not.
    return Panel(members, approvers, max(request.quorum, capability.quorum if capability else 1))


def visible_requests(person: Person) -> QuerySet[ApprovalRequest]:
    """What the person may decide on, now or when it was open."""
    if is_admin(person):
        return ApprovalRequest.objects.all()
    if not person.has_perm("approvals.decide_request"):
        return ApprovalRequest.objects.none()
    waiting = ApprovalRequest.objects.filter(state=ApprovalRequest.State.PENDING).values("capability")
    theirs = [row.name for row in _capabilities().filter(name__in=waiting) if person in eligible_approvers(row)]
    voted = ApprovalRequest.objects.filter(pk__in=person.votes.values("request")).exclude(state="pending")
    return ApprovalRequest.objects.filter(capability__in=theirs) | voted


def _capabilities() -> QuerySet[Capability]:
    return Capability.objects.prefetch_related("routes__service", *approver_prefetches(Capability))
