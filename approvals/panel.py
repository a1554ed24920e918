"""A request's panel: the people who decide on it. It is never stored, so a lost right counts at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import Max, Prefetch, QuerySet, prefetch_related_objects

from approvals.models import ApprovalRequest
from registry.access.approvers import approver_prefetches, eligible_approvers, folded, named_approvers, user_ids_of
from registry.models import Capability, Person, Route, Service
from registry.roles import Role, is_admin

# The reason given for a console test of an unpublished tool. The tester chooses its name, so only admins decide on it.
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
    return panels_of([request])[request.pk]


def panels_of(requests: Sequence[ApprovalRequest]) -> dict[str, Panel]:
    """The panel of each request, by task id. The number of queries does not grow with that of the requests."""
    tools = _approvers_by_tool({request.capability for request in requests if UNREVIEWED not in request.reasons})
    admins = Person.objects.filter(groups__name=Role.ADMIN, is_active=True)
    found = {}
    for request in requests:
        if UNREVIEWED in request.reasons:
            found[request] = list(admins), highest_quorum(request.services)
        else:
            found[request] = tools.get(request.capability) or (list(admins), 1)
    user_ids = user_ids_of(list({person for members, _ in found.values() for person in members}))
    return {
        request.pk: Panel(
            members,
            approvers=[person for person in members if folded(request.user) not in user_ids[person]],
            # Raising a quorum applies to what is waiting. Lowering it does not.
            quorum=max(request.quorum, quorum),
        )
        for request, (members, quorum) in found.items()
    }


def highest_quorum(services: list[str]) -> int:
    """The quorum of an unreviewed request: the highest of any tool of these services."""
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
    theirs = [name for name, (members, _) in _approvers_by_tool(waiting).items() if person in members]
    voted = ApprovalRequest.objects.filter(pk__in=person.votes.values("request")).exclude(state="pending")
    named = ApprovalRequest.objects.filter(capability__in=theirs)
    unreviewed = [pk for pk, reasons in named.values_list("pk", "reasons") if UNREVIEWED in reasons]
    return named.exclude(pk__in=unreviewed) | voted


def _approvers_by_tool(names: Any) -> dict[str, tuple[list[Person], int]]:
    """The eligible approvers and the quorum of each of these capabilities that exists."""
    routes = Prefetch("routes", Route.objects.select_related("service"))
    rows = Capability.objects.filter(name__in=names).prefetch_related(routes, *approver_prefetches(Capability))
    services = [route.service for row in rows for route in row.routes.all()]
    prefetch_related_objects(services, *approver_prefetches(Service))
    # A tool's approvers follow from whom it names, or else from its services, so most tools share one look-up.
    basis = {row: tuple(named_approvers(row) or (route.service_id for route in row.routes.all())) for row in rows}
    samples = {key: row for row, key in basis.items()}
    approvers = {key: eligible_approvers(row) for key, row in samples.items()}
    return {row.name: (approvers[key], row.quorum) for row, key in basis.items()}
