from django.contrib import admin, messages
from django.db.models import F, QuerySet
from django.http import HttpRequest
from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from audit.admin.display import badge, call_link
from audit.admin.lists import badge_column, choice_filter, column
from audit.admin.pages import ConsoleAdmin, Operation
from audit.alerts import close_alerts
from audit.models import Alert

_STATES = {"open": _("Open"), "closed": _("Closed")}


@admin.register(Alert)
class AlertAdmin(ConsoleAdmin):
    introduction = _("Things that a person should look at.")
    list_display = ("excerpt", badge_column("severity", _("severity")), "state", column("raised_at", _("raised")))
    list_filter = (
        choice_filter(
            "state",
            _("state"),
            lambda request: _STATES.items(),
            lambda alerts, state: alerts.filter(closed_at__isnull=state == "open"),
        ),
        "severity",
    )
    search_fields = ("message", "task_id__exact")
    ordering = (F("closed_at").desc(nulls_first=True), "-id")
    actions = ("close_selected",)
    fieldsets = ((None, {"fields": ("message", "severity", "state", "call", "raised_at", "closed_at", "closed_by")}),)
    operations = (
        Operation(
            "close",
            _("Close alert"),
            _("It stays in the list, but no longer asks for attention."),
            "audit.change_alert",
            lambda alert: alert.closed_at is None,
        ),
    )

    def title_of(self, row: Alert) -> str:
        return capfirst(row.kind.replace("_", " "))

    def has_close_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("audit.change_alert")

    def close(self, request: HttpRequest, alert: Alert) -> None:
        self.close_selected(request, Alert.objects.filter(pk=alert.pk))

    @admin.action(description=_("Close selected alerts"), permissions=["close"])
    def close_selected(self, request: HttpRequest, alerts: QuerySet[Alert]) -> None:
        count = close_alerts(alerts, request.user.get_username())
        messages.success(request, ngettext("Closed %d alert.", "Closed %d alerts.", count) % count)

    @admin.display(description=_("message"))
    def excerpt(self, alert: Alert) -> str:
        return Truncator(alert.message).chars(140)

    @admin.display(description=_("state"))
    def state(self, alert: Alert) -> str:
        state = "closed" if alert.closed_at else "open"
        return badge(state, _STATES[state])

    @admin.display(description=_("task"))
    def call(self, alert: Alert) -> str:
        return call_link(alert.task_id)
