"""The home page: first steps, what needs attention, charts of the calls, and counts of what is registered."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.db.models import Case, Model, QuerySet, When
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext, ngettext, ngettext_lazy
from django.utils.translation import gettext_lazy as _

from approvals.queue import awaiting_vote_of
from audit.models import Alert
from reach_base.pages.display import badge, page_url, tool_url
from reach_site.console.health import visible_pauses
from reach_site.console.navigation import is_only_approver, may_open, page_title
from reach_site.console.reviews import count_to_review
from reach_site.console.statistics import PERIODS, activity, may_see_usage
from reach_site.console.tool_search import model_problem
from registry.access.ownership import owned_capabilities, owned_services
from registry.admin.base import person_of
from registry.credentials import secrets
from registry.models import Agent, Capability, Credential, Grant, Key, Person, Proposal, Service
from registry.proposals.entries import blocked
from registry.proposals.scope import own_proposals
from registry.roles import Role, is_admin, roles_of, sees_everything
from routing.calls.models import Call
from routing.calls.visibility import unresolved

ALERTS_SHOWN = 3
_COUNTED = (Service, Capability, Credential, Agent, Grant)
_FIRST_STEPS: dict[type[Model], tuple[Any, Any]] = {
    Service: (_("Register a service"), _("Say where a system is. Add a credential if it needs a login.")),
    Capability: (_("Describe a capability"), _("One thing that the service can do, as a tool.")),
    Agent: (_("Add an agent"), _("The application that will call.")),
    Grant: (_("Grant it access"), _("An agent can use nothing until a grant allows it.")),
    Key: (_("Create its key"), _("The agent sends this with each call.")),
}
NAMES_SHOWN = 3


def home(request: HttpRequest) -> HttpResponse:
    return redirect("approvals:queue") if is_only_approver(request) else admin.site.index(request)


def home_context(request: HttpRequest, context: dict[str, Any]) -> dict[str, Any]:
    """Add the home page's content to the context. Unfold calls this."""
    roles = roles_of(request.user)
    counts = [
        (page_title(model), _visible(request, model).count(), page_url(model, "changelist"))
        for model in _COUNTED
        if may_open(request, model)
    ]
    limited_owner = Role.OWNER in roles and not sees_everything(request.user)
    period = PERIODS.get(request.GET.get("period", ""), PERIODS["day"])
    return context | {
        "title": _("Home"),
        "has_role": bool(roles),
        "owns_nothing": limited_owner and not _visible(request, Service).exists(),
        "attention": list(_attention(request)),
        "alerts": _gravest_alerts(request),
        "periods": PERIODS,
        "period": period,
        "activity": may_see_usage(request) and activity(period, person_of(request)),
        "counts": counts,
        "steps": _first_steps() if is_admin(request.user) else [],
    }


def _visible(request: HttpRequest, model: type[Model]) -> QuerySet[Any]:
    rows = admin.site.get_model_admin(model).get_queryset(request)
    return rows if may_open(request, model) else rows.none()


def unknown_calls(request: HttpRequest) -> Iterator[tuple[str, str]]:
    if count := unresolved(_visible(request, Call)).count():
        text = ngettext("%d call needs to be resolved", "%d calls need to be resolved", count)
        yield text % count, page_url(Call, "unknown")


def _attention(request: HttpRequest) -> Iterator[tuple[str, str]]:
    """Yield the text and address of each thing that waits for the person."""
    for pause in visible_pauses(request):
        yield gettext("Paused: %(what)s") % {"what": pause}, reverse("health")
    if count := awaiting_vote_of(person_of(request)).count():
        text = ngettext("%d call is waiting for approval", "%d calls are waiting for approval", count)
        yield text % count, reverse("approvals:queue")
    yield from _tool_notices(request)
    yield from unknown_calls(request)
    if sees_everything(request.user) and (problem := model_problem()):
        yield problem, reverse("playground")
    for credential in filter(secrets.is_stale, _visible(request, Credential)):
        text = gettext("Credential %(name)s needs its secret again, because %(service)s has moved")
        url = page_url(credential, "change", credential.pk)
        yield text % {"name": credential, "service": secrets.moved(credential)}, url
    if count := _visible(request, Alert).filter(closed_at=None).count():
        text = ngettext("%d alert is open", "%d alerts are open", count)
        yield text % count, page_url(Alert, "changelist", state="open")


def _gravest_alerts(request: HttpRequest) -> list[tuple[str, str, str]]:
    gravity = Case(*(When(severity=severity, then=rank) for rank, severity in enumerate(Alert.Severity.values)))
    alerts = _visible(request, Alert).filter(closed_at=None).order_by(gravity.desc(), "-pk")[:ALERTS_SHOWN]
    return [
        (badge(alert.severity, alert.get_severity_display()), alert.message, page_url(alert, "change", alert.pk))
        for alert in alerts
    ]


def _first_steps() -> list[dict[str, Any]]:
    """Return the checklist for a new installation, or nothing once every step is done."""
    steps = [
        {"title": title, "text": text, "url": page_url(model, "add"), "done": model._default_manager.exists()}
        for model, (title, text) in _FIRST_STEPS.items()
    ]
    return [] if all(step["done"] for step in steps) else steps


def _tool_notices(request: HttpRequest) -> Iterator[tuple[str, str]]:
    """Yield the reviews that wait for the person, and their team's tools that need them."""
    proposals, requests = count_to_review(request)
    if proposals:
        text = ngettext("%d proposal is waiting for review", "%d proposals are waiting for review", proposals)
        yield text % proposals, reverse("reviews")
    if requests:
        text = ngettext("%d request for access is waiting", "%d requests for access are waiting", requests)
        yield text % requests, reverse("reviews")
    if Role.OWNER in roles_of(request.user):
        yield from _owner_notices(person_of(request))


def _owner_notices(person: Person) -> Iterator[tuple[str, str]]:
    own = Proposal.objects.none() if is_admin(person) else own_proposals(person)
    text = ngettext_lazy("Changes are requested on %d proposal", "Changes are requested on %d proposals")
    stage = Proposal.Status.CHANGES_REQUESTED
    yield from _notice(text, own.filter(status=stage), stage=stage)
    text = ngettext_lazy("%d proposal is blocked by someone's edit", "%d proposals are blocked by someone's edit")
    yield from _notice(text, blocked(own), stage="blocked")
    text = ngettext_lazy("%d draft has not been sent for review", "%d drafts have not been sent for review")
    yield from _notice(text, own.filter(status=Proposal.Status.DRAFT), stage=Proposal.Status.DRAFT)
    text = ngettext_lazy("%d tool is disabled", "%d tools are disabled")
    state = Capability.State.DISABLED
    yield from _notice(text, owned_capabilities(person).filter(state=state), state__exact=state)
    text = ngettext_lazy("%d service is disabled, with its tools", "%d services are disabled, with their tools")
    yield from _notice(text, owned_services(person).filter(enabled=False), enabled__exact="0")


def _notice(text: Any, rows: QuerySet[Any], **filters: str) -> Iterator[tuple[str, str]]:
    """Yield a notice that names the first few rows, and links to their list or to a single tool's home page."""
    if count := rows.count():
        first = list(rows[:NAMES_SHOWN])
        names = ", ".join(row.name for row in first)
        tools = [row for row in first if isinstance(row, Capability) or getattr(row, "section", "") == "capabilities"]
        url = tool_url(tools[0].name) if count == 1 and tools else page_url(rows.model, "changelist", **filters)
        yield f"{text % count}: {names}{', …' if count > NAMES_SHOWN else ''}", url
