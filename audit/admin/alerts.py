"""The console's pages for alerts and for the deliveries of notifications."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from audit.alerts.kinds import EVENTS, KINDS
from audit.history import entries
from audit.models import Alert, Delivery, Entry
from reach_base.pages.base import ConsoleAdmin, Operation
from reach_base.pages.display import badge, call_link, page_url
from reach_base.pages.lists import badge_column, choice_filter, column, text_filter

_STATES = {"open": _("Open"), "acknowledged": _("Acknowledged"), "cleared": _("Cleared")}
_IN_STATE = {
    "open": Q(closed_at=None),
    "acknowledged": Q(acknowledged=True),
    "cleared": Q(closed_at__isnull=False, acknowledged=False),
}
# Shown for as long as the alert stands.
_ADVICE = ("remedy", "handlers", "clears")


class AlertAdmin(ConsoleAdmin):
    """The alerts' pages. A package that knows who owns which service completes and registers it."""

    introduction = _("Things that a person should look at. An alert whose cause is gone is cleared by itself.")
    list_display = (
        *("excerpt", badge_column("severity", _("severity")), "state", "service"),
        column("raised_at", _("raised")),
    )
    list_filter = (
        choice_filter(
            "state",
            _("state"),
            lambda request: _STATES.items(),
            lambda rows, state: rows.filter(_IN_STATE[state]) if state in _IN_STATE else rows.none(),
        ),
        *("severity", "kind", text_filter("service", _("service"))),
    )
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

    def answerable(self, request: HttpRequest, alerts: QuerySet[Alert]) -> QuerySet[Alert]:
        """Those that the person may acknowledge. An owner who is also an auditor sees more than these."""
        raise NotImplementedError

    def handlers_of(self, request: HttpRequest, alert: Alert) -> str:
        """The names of the people who can deal with it."""
        raise NotImplementedError

    def label_of(self, name: str) -> Any:
        return _("Who can") if name == "handlers" else super().label_of(name)

    def value_of(self, request: HttpRequest, row: Alert, name: str) -> Any:
        if name in _ADVICE and not (row.standing and row.kind in KINDS):
            return ""
        return self.handlers_of(request, row) if name == "handlers" else super().value_of(request, row, name)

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
        if self.answerable(request, selected).count() < selected.count():
            raise PermissionDenied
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


@transaction.atomic
def acknowledge(alerts: QuerySet[Alert], by: str) -> int:
    """Close the open ones among these alerts, record who did it, and return how many there were."""
    count = 0
    for alert in alerts.filter(closed_at=None).order_by("pk"):
        still_open = Alert.objects.filter(pk=alert.pk, closed_at=None)
        # An event is over, so the next one is news.
        ended = {"standing": None} if alert.kind in EVENTS else {}
        if still_open.update(closed_at=timezone.now(), closed_by=by, acknowledged=True, **ended):
            about = {"subject": f"alert {alert.pk}", "service": alert.service, "task_id": alert.task_id}
            detail = {"alert": alert.kind, "message": alert.message}
            entries.record(Entry.Kind.ALERT, actor=by, status="acknowledged", detail=detail, **about)
            count += 1
    return count


@admin.register(Delivery)
class DeliveryAdmin(ConsoleAdmin):
    introduction = _("The notifications of the last 30 days, and whether they arrived.")
    list_display = (
        *("event", "channel", "recipient", badge_column("state", _("state"))),
        *("attempts", "excerpt", column("created_at", _("created"))),
    )
    list_filter = ("state", "created_at", text_filter("channel", _("channel")))
    list_filter_submit = True
    search_fields = ("channel", "recipient", "about__exact")
    ordering = ("-id",)
    fieldsets = (
        (None, {"fields": ("event", "channel", "recipient", "call", "uid")}),
        (_("Progress"), {"fields": ("state", "attempts", "error", "created_at", "due_at", "finished_at")}),
    )

    @admin.display(description=_("last error"))
    def excerpt(self, delivery: Delivery) -> str:
        return Truncator(delivery.error).chars(100)

    @admin.display(description=_("task"))
    def call(self, delivery: Delivery) -> str:
        return call_link(delivery.about)
