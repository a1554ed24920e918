"""The usage report's page."""

from datetime import UTC, timedelta, tzinfo
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.statistics.counting import KEPT_FOR
from audit.statistics.models import Outcome, Tally
from reach_base.pages.days import day_field, shortcut_links
from reach_base.pages.display import row_link
from reach_site.console.charts import cells, duration, number, percent
from reach_site.console.tool_home.links import linked_names
from registry.admin.base import person_of
from registry.models import Person
from registry.roles import Role, roles_of, sees_everything
from routing.monitoring.statistics import visible_service_names
from routing.monitoring.usage import Usage, usage

MAX_ROWS = 1000


class PeriodForm(forms.Form):
    first_day = day_field(_("First day"))
    last_day = day_field(_("Last day"))

    def __init__(self, given: dict[str, str], zone: tzinfo) -> None:
        self.today = timezone.localdate(timezone=zone)
        super().__init__({"first_day": str(self.today - timedelta(days=6)), "last_day": str(self.today)} | given)

    def clean(self) -> None:
        today, kept = self.today, KEPT_FOR[Tally.Span.DAY]
        first, last = self.cleaned_data.get("first_day"), self.cleaned_data.get("last_day")
        if first and first <= today - kept:
            self.add_error("first_day", _("Statistics are kept for %(days)d days.") % {"days": kept.days})
        if last and last > today:
            self.add_error("last_day", _("This is in the future."))
        elif first and last and last < first:
            self.add_error("last_day", _("This is before the first day."))


def may_see_usage(request: HttpRequest) -> bool:
    return sees_everything(request.user) or Role.OWNER in roles_of(request.user)


def usage_page(request: HttpRequest) -> HttpResponse:
    if not may_see_usage(request):
        raise PermissionDenied
    # The weekly summary is the same for all its readers, so its link asks for UTC days.
    zone = UTC if request.GET.get("zone") == "UTC" else timezone.get_current_timezone()
    form = PeriodForm(request.GET.dict(), zone)
    context: dict[str, Any] = {"title": _("Usage"), "form": form, "zone": str(zone)}
    if form.is_valid():
        person = person_of(request)
        context |= _shown(person, usage(services=visible_service_names(person), zone=zone, **form.cleaned_data))
    chosen = form.cleaned_data.get("first_day"), form.cleaned_data.get("last_day")
    context["shortcuts"] = shortcut_links(lambda first, last: f"?first_day={first}&last_day={last}", *chosen)
    return TemplateResponse(request, "console/usage.html", admin.site.each_context(request) | context)


def _shown(person: Person, report: Usage) -> dict[str, Any]:
    whole = report.total
    named = [
        *(key[1] for key, _each in report.pairs[:MAX_ROWS]),
        *(key[0] for key, _each in report.failures[:MAX_ROWS]),
    ]
    links = linked_names(person, named)
    pairs = [(agent, links.get(capability) or "-", *cells(each)) for (agent, capability), each in report.pairs]
    failures = [
        (
            *(links.get(capability) or "-", service or "-"),
            *(number(each.outcomes[outcome]) for outcome in (Outcome.ERROR, Outcome.UNKNOWN, Outcome.DECLINED)),
            *(number(each.outcomes[outcome]) for outcome in (Outcome.DENIED, Outcome.REFUSED)),
        )
        for (capability, service), each in report.failures
    ]
    pair_columns = _("Agent"), _("Capability"), _("Calls"), _("Error rate"), _("95th percentile")
    failure_columns = _("Capability"), _("Service"), _("Errors"), _("Unknown"), _("Declined"), _("Denied"), _("Refused")
    tables = [
        _table(_("Agent by capability"), pair_columns, pairs, _("No calls on these days.")),
        _table(_("Failures"), failure_columns, failures, _("Nothing failed on these days.")),
    ]
    if report.unused_grants is not None:
        grants = [(row_link(grant), str(timezone.localdate(grant.updated_at))) for grant in report.unused_grants]
        tables.append(_table(_("Unused grants"), (_("Grant"), _("Since")), grants, _("No grant went unused.")))
    counts = [
        (_("Calls"), number(whole.calls)),
        (_("Error rate"), percent(whole.error_percent)),
        (_("Turned away"), number(whole.turned_away)),
        (_("Latency, 95th percentile"), duration(whole.p95_ms)),
    ]
    return {"counts": counts, "tables": tables}


def _table(title: Any, columns: tuple[Any, ...], rows: list[Any], empty: Any) -> dict[str, Any]:
    more = max(0, len(rows) - MAX_ROWS)
    return {"title": title, "columns": columns, "rows": rows[:MAX_ROWS], "more": more, "empty": empty}
