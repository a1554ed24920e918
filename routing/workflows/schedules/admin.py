"""The console's pages for schedules."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from cronsim import CronSim
from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from reach_base.pages.base import Operation
from reach_base.pages.display import badge, lines, link, moment, page_url, side_by_side
from reach_base.pages.forms import LongTextField, TextField
from reach_base.times import zone_names
from registry.admin.base import author_of
from registry.admin.fields import Choices, named_choices
from registry.admin.kinds import KindAdmin
from registry.manifests.kinds.base import all_names
from registry.models import Capability, Channel
from routing.calls.models import Call
from routing.workflows.schedules import runs, status
from routing.workflows.schedules.models import Run, Schedule
from routing.workflows.schedules.timing import ORIGIN

NEXT_SHOWN = 3
LAST_SHOWN = 10
_CHANGE = "schedules.change_schedule"
_RUNNING_NOW = _("The call is really made, once, as the schedule's agent. Rules and approvals apply.")
_PAUSING = _(
    "No run starts until you resume it, and a call that has not been sent yet is stopped. "
    "A workflow that has begun runs to its end, unless you cancel that run."
)
_RESUMING = _("It goes on with its next tick. Those that passed during the pause are not made up for.")
_EVERY = ((3600, _("Every %(count)s h")), (60, _("Every %(count)s min")), (1, _("Every %(count)s s")))


@admin.register(Schedule)
class ScheduleAdmin(KindAdmin):
    introduction = _("Calls that the gateway makes by itself, as an agent and with that agent's rights.")
    list_display = ("name", "capability", "agent", "when", "next_run", "last_run", "state")
    list_filter = ("enabled",)
    search_fields = ("name", "description", "capability", "agent__name")
    fieldsets = (
        (_("Runs"), {"fields": ("state", "when", "coming", "recent")}),
        (None, {"fields": ("name", "description", "enabled")}),
        (_("When"), {"fields": ("cron", "interval_sec", "time_zone", "catch_up_sec")}),
        (_("What it calls"), {"fields": ("agent", "capability", "params", "user_id", "purpose")}),
        (_("Who is told"), {"fields": ("channels", "callback_url", "only_changes", "only_when", "alert_after")}),
    )
    labels = {
        "interval_sec": _("Or an interval"),
        "catch_up_sec": _("Catch up within"),
        "params": _("Parameters"),
        "user_id": _("End user"),
        "callback_url": _("Callback address"),
    }
    help_texts = {
        "cron": _("Minute, hour, day of month, month and day of week. 0 9 * * MON-FRI is nine on weekdays."),
        "interval_sec": _("In seconds. It takes no notice of daylight saving, so use cron for a time of day."),
        "time_zone": _("The zone of the cron expression. Runs are shown in your own zone first."),
        "catch_up_sec": _("In seconds. After an outage, the latest tick still runs if it is no older than this."),
        "capability": _("A tool or a workflow, for which the agent needs a grant."),
        "params": _("In YAML or JSON. They are shown and exported, so put no secret here."),
        "user_id": _("For whom the call is made, if anyone."),
        "channels": _("Everyone in the channel sees the result, masked as it is for the agent."),
        "callback_url": _("One of the agent's callback addresses."),
        "only_changes": _("Deliver only an outcome that differs from the last run's."),
        "only_when": _("Deliver only when this CEL condition on result and params holds, such as result.qty < 10."),
        "alert_after": _("So many failed runs in a row raise an alert."),
    }
    operations = (
        Operation("run_now", _("Run now"), _RUNNING_NOW, _CHANGE, lambda schedule: True),
        Operation("pause", _("Pause"), _PAUSING, _CHANGE, lambda schedule: not schedule.paused_by),
        Operation("resume", _("Resume"), _RESUMING, _CHANGE, lambda schedule: bool(schedule.paused_by)),
    )

    def choices_for(self, name: str) -> Choices | None:
        if name == "time_zone":
            return named_choices(zone_names())
        model = {"capability": Capability, "channels": Channel}.get(name)
        return named_choices(all_names(model)) if model else super().choices_for(name)

    def form_fields(self, request: HttpRequest, row: Schedule | None) -> dict[str, forms.Field]:
        def options(name: str) -> dict[str, Any]:
            initial = row and getattr(row, name)
            return {"label": self.label_of(name), "help_text": self.help_texts[name], "initial": initial}

        return super().form_fields(request, row) | {
            "callback_url": TextField(required=False, **options("callback_url")),
            "only_when": LongTextField(required=False, rows=2, style="reach-code-input", **options("only_when")),
        }

    def notices(self, request: HttpRequest, row: Schedule) -> Iterator[Any]:
        if status.awaits_resolution(row):
            yield _("The last run's outcome is unknown, or it left effects. No other starts until someone resolves it.")
        if obstacle := status.obstacle(row):
            yield _("A run would be refused now. %(reason)s") % {"reason": obstacle}
        yield from super().notices(request, row)

    def run_now(self, request: HttpRequest, schedule: Schedule) -> None:
        runs.run_now(author_of(request), schedule)
        messages.success(request, _("The run has started."))

    def pause(self, request: HttpRequest, schedule: Schedule) -> None:
        runs.set_paused(author_of(request), schedule, True)

    def resume(self, request: HttpRequest, schedule: Schedule) -> None:
        runs.set_paused(author_of(request), schedule, False)

    @admin.display(description=_("status"))
    def state(self, schedule: Schedule) -> str:
        if schedule.paused_by:
            return badge("warning", _("Paused by %(name)s") % {"name": schedule.paused_by})
        if status.awaits_resolution(schedule):
            return badge("unknown", _("Held up"))
        failing = schedule.enabled and schedule.failures >= schedule.alert_after
        return badge("failed", _("Failing")) if failing else self.switch(schedule)

    @admin.display(description=_("when"))
    def when(self, schedule: Schedule) -> str:
        if schedule.cron:
            ticks = CronSim(schedule.cron, ORIGIN).explain()
        else:
            seconds = schedule.interval_sec or 0
            size, text = next(unit for unit in _EVERY if seconds % unit[0] == 0)
            ticks = text % {"count": seconds // size}
        return f"{ticks} ({schedule.time_zone})"

    @admin.display(description=_("next run"), ordering="next_at")
    def next_run(self, schedule: Schedule) -> str:
        return _in_both_zones(schedule, schedule.next_at) if schedule.next_at else "-"

    @admin.display(description=_("last run"))
    def last_run(self, schedule: Schedule) -> str:
        last = status.last_runs(schedule, 1)
        return lines([moment(last[0].due_at), _status(last[0])]) if last else "-"

    @admin.display(description=_("next runs"))
    def coming(self, schedule: Schedule) -> str:
        return lines(_in_both_zones(schedule, tick) for tick in status.next_ticks(schedule, NEXT_SHOWN))

    @admin.display(description=_("last runs"))
    def recent(self, schedule: Schedule) -> str:
        last = status.last_runs(schedule, LAST_SHOWN)
        kept = set(Call.objects.filter(pk__in=[run.task_id for run in last]).values_list("pk", flat=True))

        def line(run: Run) -> str:
            at = moment(run.due_at)
            at = link(page_url(Call, "change", run.task_id), at) if run.task_id in kept else at
            return side_by_side(at, _status(run), *_remarks(schedule, run))

        return lines(map(line, last))


def _in_both_zones(schedule: Schedule, at: datetime) -> str:
    """In the viewer's zone, and in the schedule's too if its clocks show another time."""
    for_viewer = moment(at)
    with timezone.override(schedule.time_zone):
        own = moment(at)
    return for_viewer if own == for_viewer else format_html("{} ({})", for_viewer, own)


def _status(run: Run) -> str:
    return badge(run.status, run.get_status_display())


def _remarks(schedule: Schedule, run: Run) -> Iterator[Any]:
    if run.status == Run.Omitted.SKIPPED:
        text = ngettext(
            "%(count)s tick, as the run before was open.", "%(count)s ticks, as the run before was open.", run.ticks
        )
        yield text % {"count": run.ticks}
    if run.status == Run.Omitted.MISSED:
        yield _("The gateway was not running from this tick on.")
    if run.code:
        yield format_html("<code>{}</code>", run.code)
    if run.started_by:
        yield _("Started by %(name)s.") % {"name": run.started_by}
    if run.delivered and (schedule.channels or schedule.callback_url):
        yield _("Sent for delivery.")
