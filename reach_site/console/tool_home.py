"""A tool's home page. It stays quick by reading nothing of other tools, and only this one's newest history."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from audit.admin.search_page import result_row, search_url
from audit.history.search.filters import REQUESTS, read_filters
from audit.history.search.results import page_of
from audit.history.search.scope import Scope, scope_of
from reach_base.pages.display import badge, link, moment, page_url
from reach_base.pages.views import render_page
from reach_site.console.access.callers import Access, callers_of, explanation, for_users, verdict_badge
from reach_site.console.statistics import may_see_usage
from registry.access.ownership import catalogued_capabilities, owned_capabilities
from registry.admin.base import person_of
from registry.admin.capabilities import recent_versions
from registry.admin.drafts import standing_badges
from registry.admin.links import access_check_link, linked_names, stop_links, stop_notices, stopped_badge
from registry.lifecycle.stages import Standing, standings
from registry.manifests.kinds import kind_of
from registry.models import Capability, Grant, Pause, Person, Proposal, Workflow
from registry.proposals.scope import own_proposals, reviewable
from registry.roles import Role, is_admin, roles_of, sees_everything
from registry.snapshot import CapabilityEntry, Snapshot, current_snapshot, reached_by, writes_of
from registry.snapshot.flows import WORKFLOW
from routing.calls.gate.access_changes import Users
from routing.calls.states import Status
from routing.search.explanations import as_searched
from routing.search.learning.reports import Outcome, latest_requests
from routing.search.learning.searches import KEPT_FOR

CALLERS_SHOWN = 50
CALLS_SHOWN = 8
ERRORS_SHOWN = 5
REQUESTS_SHOWN = 5
# Without a limit, a tool that never fails would be looked for among all the failures that there have been.
ERRORS_WITHIN = timedelta(days=7)

Button = tuple[Any, str]


def tool_home(request: HttpRequest, name: str) -> HttpResponse:
    person, snapshot = person_of(request), current_snapshot()
    if (standing := standings(person, [name]).get(name)) is None:
        # The catalogue has all that anyone else may know. A tool that it hides looks the same as none.
        if catalogued_capabilities(person).filter(name=name).exists():
            return redirect(reverse("catalogue", query={"q": name}))
        raise Http404
    row, tool = standing.row, as_searched(snapshot, standing)
    context: dict[str, Any] = {
        "standing": standing,
        "stage": standing_badges(standing),
        "tool": tool,
        "action": tool and badge(tool.action),
        "next_steps": list(_next_steps(person, standing)),
        "buttons": list(_buttons(request, standing)),
    }
    if row and (live := snapshot.capabilities.get(name)):
        context |= _stops(request, snapshot, live) | _callers(request, snapshot, live) | _requests(person, row)
        context |= _calls(name, _within_routes(scope, row)) if (scope := scope_of(person)) else {}
        context |= {"versions": recent_versions(person, row), "versions_url": _row_url(row, "versions")}
    return render_page(request, "tool_home/page.html", _("Tool %s") % name, **context)


def _row_url(row: Capability, page: str) -> str:
    return page_url(Workflow if row.steps else Capability, page, row.pk)


def _edits_as_owner(person: Person, standing: Standing) -> bool:
    """Whether the person is one of the tool's owners, whose edits are reviewed."""
    if is_admin(person) or Role.OWNER not in roles_of(person):
        return False
    if standing.proposal:
        return own_proposals(person).filter(pk=standing.proposal.pk).exists()
    return owned_capabilities(person).filter(name=standing.name).exists()


def _next_steps(person: Person, standing: Standing) -> Iterator[Button]:
    """Yield what the person can do about the tool's open proposal."""
    if (proposal := standing.proposal) is None:
        return
    if reviewable(person).filter(pk=proposal.pk).exists():
        yield _("Review"), reverse("reviews", query={"q": standing.name})
    if _edits_as_owner(person, standing):
        if proposal.status == Proposal.Status.PENDING:
            yield _("Withdraw"), page_url(proposal, "withdraw", proposal.pk)
        elif not proposal.blocked_fields:
            yield _("Send for review"), page_url(proposal, "send", proposal.pk)
    if person.has_perm("registry.view_proposal"):
        yield _("See the proposal"), page_url(proposal, "change", proposal.pk)


def _buttons(request: HttpRequest, standing: Standing) -> Iterator[Button]:
    person, row = person_of(request), standing.row
    if _edits_as_owner(person, standing) or (is_admin(person) and row and not row.steps):
        yield _("Edit and test"), reverse("register:tool", args=[standing.name])
    if row:
        yield _("Settings"), _row_url(row, "change")
    if may_see_usage(request):
        yield _("Try a request"), reverse("playground", query={"tool": standing.name})


def _stops(request: HttpRequest, snapshot: Snapshot, tool: CapabilityEntry) -> dict[str, Any]:
    """Return the emergency stops that affect the tool: those of its services, or of its steps' services."""
    routes = (route for each in (tool, *reached_by(snapshot, tool)) for route in each.routes if not each.steps)
    services = list(dict.fromkeys(route.service for route in routes))
    writes = bool(writes_of(snapshot, tool)) if tool.steps else not tool.is_read
    notices = list(stop_notices(request, services=services, writes=writes))
    return {
        "services": services,
        "stops": notices,
        "stopped": notices and stopped_badge(),
        "stop_buttons": list(stop_links(request, Pause.Scope.SERVICE, services)),
        "may_stop": is_admin(request.user),
    }


def _callers(request: HttpRequest, snapshot: Snapshot, tool: CapabilityEntry) -> dict[str, Any]:
    if tool.state == Capability.State.DRAFT:
        return {}
    found = list(islice(callers_of(snapshot, tool), CALLERS_SHOWN + 1))
    links = access_check_link(request, _("Check a call"), capability=tool.name)
    if is_admin(request.user):
        resource = f"{WORKFLOW if tool.steps else tool.routes[0].service}/{tool.name}"
        links.append((_("Grant it"), page_url(Grant, "add", resource=resource, action=tool.action)))
    elif tool.state == Capability.State.ACTIVE:
        links.append((_("Ask for access"), reverse("ask-for-access", args=[tool.name])))
    return {
        "is_published": True,
        "callers": [_caller(each, sees_everything(request.user)) for each in found[:CALLERS_SHOWN]],
        "more_callers": len(found) > CALLERS_SHOWN,
        "caller_links": links,
    }


def _caller(access: Access, sees_all: bool) -> dict[str, Any]:
    """Return a row of Who may call it. Owners are not shown end users' ids or rules' conditions."""
    found = access.prediction
    agent = link(reverse("agent-page", args=[access.agent]), access.agent) if sees_all else access.agent
    users = access.users and (for_users if sees_all else _for_some)(access.users)
    reasons = list(explanation(found, with_rules=sees_all))
    return {"who": format_html("{}{}", agent, users or ""), "badge": verdict_badge(found.verdict), "reasons": reasons}


def _for_some(users: Users) -> str:
    if not (count := len(users.ids)):
        return for_users(users)
    if users.all_but:
        return ngettext(", except for %d end user", ", except for %d end users", count) % count
    return ngettext(", for %d end user", ", for %d end users", count) % count


def _within_routes(scope: Scope, row: Capability) -> Scope:
    """Narrow a history scope to the services that the tool has ever used, as a search reads an index for each."""
    if scope.services is None:
        return scope
    documents = row.versions.values_list("document", flat=True)
    used = {service for document in documents for service in kind_of(Capability).services_in(document)}
    return Scope({name: since for name, since in scope.services.items() if name in used})


def _calls(name: str, scope: Scope) -> dict[str, Any]:
    """Return recent calls and errors as the history lists them, including waiting calls and marks on altered ones."""
    own = [("capability", name), ("view", REQUESTS)]
    since = (timezone.now() - ERRORS_WITHIN).replace(microsecond=0).isoformat()
    failed = [*own, ("kind", "call"), ("status", Status.FAILED), ("status", Status.UNKNOWN), ("since", since)]
    lists: dict[str, Any] = {"error_days": ERRORS_WITHIN.days}
    for key, pairs, limit in (("calls", own, CALLS_SHOWN), ("errors", failed, ERRORS_SHOWN)):
        filters = read_filters(pairs)
        rows = [result_row(entry, by_request=True) for entry in page_of(filters, scope, limit=limit)[0]]
        lists[key] = {"rows": rows, "url": search_url(filters)}
    return lists


def _requests(person: Person, row: Capability) -> dict[str, Any]:
    kinds = {
        Outcome.FOUND: (_("Found it first"), ""),
        Outcome.OUTRANKED: (_("Put another tool first"), reverse("outranked", query={"tool": row.name})),
        Outcome.MISSED: (_("Came near, and found nothing"), reverse("misses", query={"tool": row.name})),
    }
    found = {outcome: latest_requests(person, row, outcome, REQUESTS_SHOWN) for outcome in kinds}
    firsts = linked_names(person, (each.first for each in found[Outcome.OUTRANKED]))
    groups = [
        {
            "title": title,
            "url": url,
            "is_outranked": outcome == Outcome.OUTRANKED,
            "rows": [(each, moment(each.last_at), firsts.get(each.first)) for each in found[outcome]],
        }
        for outcome, (title, url) in kinds.items()
        if found[outcome]
    ]
    return {"request_groups": groups, "request_days": KEPT_FOR.days}
