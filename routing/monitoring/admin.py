"""Who sees which alerts, where each leads this viewer, and who can deal with it."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.db.models import Exists, Model, OuterRef, Q, QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext as _

from audit.admin.alerts import AlertAdmin
from audit.alerts.kinds import KINDS, About, Handler
from audit.models import Alert, Delivery, Entry
from reach_base.pages.display import page_url, tool_url
from registry.access.approvers import eligible_approvers
from registry.access.ownership import owned_services, visible_capabilities
from registry.admin.base import person_of
from registry.models import Agent, Capability, Channel, Credential, Person, Service
from registry.roles import Role, is_admin, sees_everything
from routing.calls.models import Call
from routing.calls.visibility import answerable_calls, unresolved
from routing.workflows.models import Run
from routing.workflows.schedules.models import Schedule

PEOPLE_NAMED = 10
# The part of a tool's home page that bears on the alert.
_SECTIONS = {"low_traffic": "callers", "quorum_unreachable": "", "tool_changed": ""}


@admin.register(Alert)
class OwnedAlertAdmin(AlertAdmin):
    def get_queryset(self, request: HttpRequest) -> QuerySet[Alert]:
        alerts = super().get_queryset(request)
        return alerts if sees_everything(request.user) else self.answerable(request, alerts)

    def answerable(self, request: HttpRequest, alerts: QuerySet[Alert]) -> QuerySet[Alert]:
        person = person_of(request)
        theirs = owned_services(person).filter(name=OuterRef("service"), created_at__lte=OuterRef("raised_at"))
        return alerts if is_admin(person) else alerts.filter(Exists(theirs))

    def links(self, request: HttpRequest, row: Alert) -> Iterator[tuple[Any, str]]:
        """The pages that bear on it. One that is gone, or closed to this viewer, has no address and is left out."""
        match KINDS[row.kind].about if row.kind in KINDS else None:
            case About.CALL:
                yield from _call_links(request, row)
                yield from _tool_links(request, row)
            case About.TOOL:
                yield from _tool_links(request, row)
            case About.SERVICE:
                yield _("See its health"), reverse("health")
                yield _("Open the service"), _row_url(request, Service, name=row.service)
            case About.CREDENTIAL:
                yield _("Open the credential"), _row_url(request, Credential, name=row.subject)
            case About.AGENT:
                yield _("See its calls"), _list_url(request, Entry, agent=row.subject)
                yield _("Open the agent"), _row_url(request, Agent, name=row.subject)
            case About.CHANNEL:
                yield _("See the deliveries"), _list_url(request, Delivery, channel=row.subject)
                yield _("Open the channel"), _row_url(request, Channel, name=row.subject)
            case About.SCHEDULE:
                yield _("Open the schedule"), _row_url(request, Schedule, pk=row.subject or None)
            case About.HISTORY:
                yield _("Open Integrity"), reverse("integrity")
            case About.STORE:
                yield _("See what is paused"), reverse("health")

    def handlers_of(self, request: HttpRequest, alert: Alert) -> str:
        return _named(_handlers(alert), person_of(request))


def _call_links(request: HttpRequest, alert: Alert) -> Iterator[tuple[Any, str]]:
    if url := _row_url(request, Call, pk=alert.task_id):
        theirs = unresolved(answerable_calls(person_of(request))).filter(pk=alert.task_id).exists()
        yield _("Resolve the call") if theirs else _("Open the call"), url
        yield _("Open the run"), _row_url(request, Run, pk=alert.task_id)
    else:
        yield _("See the call"), _list_url(request, Entry, task_id=alert.task_id)


def _tool_links(request: HttpRequest, alert: Alert) -> Iterator[tuple[Any, str]]:
    if alert.kind == "tool_changed" and request.user.has_perm("registry.change_capability"):
        yield _("Review the change"), reverse("import", query={"service": alert.service})
    if visible_capabilities(person_of(request)).filter(name=alert.subject).exists():
        yield _("Open the tool"), tool_url(alert.subject, _SECTIONS.get(alert.kind, "calls"))
    else:
        # An owner has no page for a tool that also leads to another team's service.
        yield _("Open the service"), _row_url(request, Service, name=alert.service)


def _row_url(request: HttpRequest, model: type[Model], **lookup: Any) -> str:
    pages = admin.site.get_model_admin(model)
    row = pages.has_view_permission(request) and pages.get_queryset(request).filter(**lookup).first()
    return page_url(model, "change", row.pk) if row else ""


def _list_url(request: HttpRequest, model: type[Model], **query: str) -> str:
    may_open = admin.site.get_model_admin(model).has_view_permission(request)
    return page_url(model, "changelist", **query) if may_open else ""


def _handlers(alert: Alert) -> list[Person]:
    """The people who can deal with the alert."""
    handler, people = KINDS[alert.kind].handler, Person.objects.filter(is_active=True)
    able = Q(groups__name=Role.ADMIN)
    if handler == Handler.OWNERS:
        able |= Q(groups__name=Role.OWNER, pk__in=people.filter(groups__team__services__name=alert.service))
    elif handler == Handler.APPROVERS and (tool := Capability.objects.filter(name=alert.subject).first()):
        approvers = eligible_approvers(tool)
        able |= Q(pk__in=[each.pk for each in approvers if answerable_calls(each).filter(pk=alert.task_id).exists()])
    return list(people.filter(able).distinct())


def _named(people: list[Person], viewer: Person) -> str:
    names = sorted(person.username for person in people if person != viewer)
    names = [_("You"), *names] if viewer in people else names
    more = [_("and %d more") % (len(names) - PEOPLE_NAMED)] if len(names) > PEOPLE_NAMED else []
    return ", ".join([*names[:PEOPLE_NAMED], *more]) or _("An admin")
