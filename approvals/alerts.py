"""The alert about calls that wait for more approvals than there are people to give them."""

from collections import defaultdict

from django.db.models import QuerySet
from django.utils import timezone

from approvals.models import ApprovalRequest
from approvals.panel import UNREVIEWED, Panel, panel_of
from audit.alerts import Condition, new_alert, not_among
from audit.models import Alert
from registry.access.approvers import folded, user_ids_of


def quorum_alert(request: ApprovalRequest, panel: Panel) -> Alert:
    tool, service = request.capability, request.services[0]
    message = (
        f"Calls of {tool} wait for {panel.quorum} approval(s), and only {len(panel.approvers)} "
        "people may give one. Add approvers, or they will expire."
    )
    about = {"key": f"{service}/{tool}", "service": service, "subject": tool}
    return new_alert("quorum_unreachable", Alert.Severity.WARNING, message, **about)


def _short_of_approvers(requests: QuerySet[ApprovalRequest] | None = None) -> list[Alert]:
    """A panel takes several queries, so it is worked out once for requests that differ only in their end user."""
    requests = ApprovalRequest.objects.all() if requests is None else requests
    waiting = requests.filter(state=ApprovalRequest.State.PENDING, expires_at__gt=timezone.now())
    alike: defaultdict[tuple[object, ...], list[ApprovalRequest]] = defaultdict(list)
    for request in waiting.defer("sealed_details"):
        alike[request.capability, request.quorum, UNREVIEWED in request.reasons, *request.services].append(request)
    found = []
    for group in alike.values():
        panel = panel_of(group[0])
        user_ids = user_ids_of(panel.members)
        for user in {folded(request.user) for request in group}:
            theirs = Panel(panel.members, [each for each in panel.members if user not in user_ids[each]], panel.quorum)
            if not theirs.can_reach_quorum:
                found.append(quorum_alert(group[0], theirs))
                break
    return found


def _enough_approvers(alerts: QuerySet[Alert]) -> QuerySet[Alert]:
    concerned = ApprovalRequest.objects.filter(capability__in=alerts.values("subject"))
    return not_among(alerts, _short_of_approvers(concerned))


UNREACHABLE_QUORUM = Condition(("quorum_unreachable",), _enough_approvers, _short_of_approvers)
