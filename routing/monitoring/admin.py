"""The console's pages for alerts: who sees which, where each leads this viewer, and who can deal with it."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.contrib import admin, messages
from django.db.models import Exists, F, Model, OuterRef, Q, QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.text import Truncator
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from audit.admin.alerts import acknowledge
from audit.alerts.kinds import KINDS, About, Handler
from audit.models import Alert, Delivery, Entry
from reach_base.pages.base import ConsoleAdmin, Operation
from reach_base.pages.display import badge, page_url, tool_url
from reach_base.pages.lists import badge_column, choice_filter, column, text_filter
from reach_base.pages.views import require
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
_STATES = {"open": _("Open"), "acknowledged": _("Acknowledged"), "cleared": _("Cleared")}
_IN_STATE = {
    "open": Q(closed_at=None),
    "acknowledged": Q(acknowledged=True),
    "cleared": Q(closed_at__isnull=False, acknowledged=False),
}


def _in_state(alerts: QuerySet[Alert], state: str) -> QuerySet[Alert]:
    return alerts.filter(_IN_STATE[state]) if state in _IN_STATE else alerts.none()


_STATE_FILTER = choice_filter("state", _("state"), lambda request: _STATES.items(), _in_state)
# Shown for as long as the alert stands.
_ADVICE = ("remedy", "handlers", "clears")


@admin.register(Alert)
class AlertAdmin(ConsoleAdmin):
    introduction = _("Things that a person should look at. An alert whose cause is gone is cleared by itself.")
    list_display = (
        *("excerpt", badge_column("severity", _("severity")), "state", "service"),
        column("raised_at", _("raised")),
    )
    list_filter = (_STATE_FILTER, "severity", "kind", text_filter("service", _("service")))
    list_filter_submit = True
    search_fields = ("message", "task_id__exact")
    ordering = (F("closed_at").desc(nulls_first=True), "-id")
    actions = ("acknowledge_selected",)
    fieldsets = (
        (None, {"fields": ("message", "severity", "state", "service", "task_id")}),
        (_("What to do"), {"fields": _ADVICE}),
        (_("Course"), {"fields": ("raised_at", "repeated_at", "closed_at", "closed_by")}),
    )
    operations = (
        Operation(
            "acknowledge",
            _("Acknowledge"),
            _("It stops asking for attention, unless it lasts or happens anew. The history records who did this."),
            "audit.change_alert",
            lambda alert: alert.closed_at is None,
        ),
    )

    def get_queryset(self, request: HttpRequest) -> QuerySet[Alert]:
        alerts = super().get_queryset(request)
        return alerts if sees_everything(request.user) else self.answerable(request, alerts)

    def answerable(self, request: HttpRequest, alerts: QuerySet[Alert]) -> QuerySet[Alert]:
        """Those that the person may acknowledge. An owner who is also an auditor sees more than these."""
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

    def label_of(self, name: str) -> Any:
        return _("Who can") if name == "handlers" else super().label_of(name)

    def value_of(self, request: HttpRequest, row: Alert, name: str) -> Any:
        if name in _ADVICE and not (row.standing and row.kind in KINDS):
            return ""
        return _handlers_named(row, request) if name == "handlers" else super().value_of(request, row, name)

    def title_of(self, row: Alert) -> str:
        return row.title

    def history_subject(self, row: Alert) -> str:
        return f"alert {row.pk}" if row.acknowledged else ""

    def _buttons(self, request: HttpRequest, row: Alert) -> Iterator[tuple[Any, str]]:
        theirs = self.answerable(request, Alert.objects.filter(pk=row.pk)).exists()
        not_offered = "" if theirs else page_url(row, "acknowledge", row.pk)
        return (button for button in super()._buttons(request, row) if button[1] != not_offered)

    def has_acknowledge_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("audit.change_alert")

    def acknowledge(self, request: HttpRequest, alert: Alert) -> None:
        self.acknowledge_selected(request, Alert.objects.filter(pk=alert.pk))

    @admin.action(description=_("Acknowledge selected alerts"), permissions=["acknowledge"])
    def acknowledge_selected(self, request: HttpRequest, selected: QuerySet[Alert]) -> None:
        require(self.answerable(request, selected).count() >= selected.count())
        count = acknowledge(selected, request.user.get_username())
        messages.success(request, ngettext("Acknowledged %d alert.", "Acknowledged %d alerts.", count) % count)

    @admin.display(description=_("message"))
    def excerpt(self, alert: Alert) -> str:
        return Truncator(alert.message).chars(140)

    @admin.display(description=_("state"))
    def state(self, alert: Alert) -> str:
        state = "acknowledged" if alert.acknowledged else "cleared" if alert.closed_at else "open"
        return badge(state, _STATES[state])

    @admin.display(description=_("remedy"))
    def remedy(self, alert: Alert) -> str:
        return str(KINDS[alert.kind].remedy)

    @admin.display(description=_("clears"))
    def clears(self, alert: Alert) -> str:
        return str(KINDS[alert.kind].clears or _("When someone acknowledges it: it reports something that is over."))

    @admin.display(description=_("last reported"))
    def repeated_at(self, alert: Alert) -> datetime | None:
        return alert.seen_at if alert.seen_at > alert.raised_at else None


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


def _handlers_named(alert: Alert, request: HttpRequest) -> str:
    people, viewer = _handlers(alert), person_of(request)
    names = sorted(person.username for person in people if person != viewer)
    names = [gettext("You"), *names] if viewer in people else names
    more = [gettext("and %d more") % (len(names) - PEOPLE_NAMED)] if len(names) > PEOPLE_NAMED else []
    return ", ".join([*names[:PEOPLE_NAMED], *more]) or gettext("An admin")
