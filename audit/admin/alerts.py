"""Acknowledging alerts, and the console's pages for the deliveries of notifications."""

from django.contrib import admin
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from audit.alerts.kinds import EVENTS
from audit.history import entries
from audit.models import Alert, Delivery, Entry
from reach_base.pages.base import ConsoleAdmin
from reach_base.pages.display import call_link
from reach_base.pages.lists import badge_column, column, text_filter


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
