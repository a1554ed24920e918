from django.contrib import admin
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from audit.models import Delivery
from reach_base.pages.base import ConsoleAdmin
from reach_base.pages.display import call_link
from reach_base.pages.lists import badge_column, column, text_filter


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
