"""Statistics about calls: the usage page, and the charts of the home page."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import pairwise
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from audit.models import Outcome, Tally
from audit.statistics import KEPT_FOR, Figures, busiest, tallies_between, total
from reach_base.pages.display import row_link
from reach_base.pages.lists import day_field, shortcut_links
from reach_base.pages.views import render_page, require
from reach_base.times import start_of_day
from registry.admin.base import person_of
from registry.admin.links import linked_names
from registry.models import Person
from registry.roles import Role, roles_of, sees_everything
from routing.monitoring.statistics import of_services, visible_service_names
from routing.monitoring.usage import Usage, usage

MAX_ROWS = 1000
BUSIEST = 8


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
    require(may_see_usage(request))
    # The weekly summary is the same for all its readers, so its link asks for UTC days.
    zone = UTC if request.GET.get("zone") == "UTC" else timezone.get_current_timezone()
    form = PeriodForm(request.GET.dict(), zone)
    context: dict[str, Any] = {"form": form, "zone": str(zone)}
    if form.is_valid():
        person = person_of(request)
        context |= _usage_context(person, usage(services=visible_service_names(person), zone=zone, **form.cleaned_data))
    chosen = form.cleaned_data.get("first_day"), form.cleaned_data.get("last_day")
    context["shortcuts"] = shortcut_links(lambda first, last: f"?first_day={first}&last_day={last}", *chosen)
    return render_page(request, "console/usage.html", _("Usage"), **context)


def _usage_context(person: Person, report: Usage) -> dict[str, Any]:
    whole = report.total
    called = [key[1] for key, _each in report.pairs[:MAX_ROWS]]
    links = linked_names(person, called + [key[0] for key, _each in report.failures[:MAX_ROWS]])
    pairs = [(agent, links.get(capability) or "-", *_cells(each)) for (agent, capability), each in report.pairs]
    outcomes = (Outcome.ERROR, Outcome.UNKNOWN, Outcome.DECLINED, Outcome.DENIED, Outcome.REFUSED)
    failures = [
        (links.get(capability) or "-", service or "-", *(_number(each.outcomes[outcome]) for outcome in outcomes))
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
        (_("Calls"), _number(whole.calls)),
        (_("Error rate"), _percent(whole.error_percent)),
        (_("Turned away"), _number(whole.turned_away)),
        (_("Latency, 95th percentile"), _duration(whole.p95_ms)),
    ]
    return {"counts": counts, "tables": tables}


def _busiest(title: Any, heading: Any, ranked: list[tuple[str, Figures]]) -> dict[str, Any]:
    rows = [(name, *_cells(figures)) for name, figures in ranked[:BUSIEST]]
    return _table(title, (heading, _("Calls"), _("Errors"), _("95th perc.")), rows, _("None in this period"))


def _table(title: Any, columns: tuple[Any, ...], rows: list[Any], empty: Any) -> dict[str, Any]:
    more = max(0, len(rows) - MAX_ROWS)
    return {"title": title, "columns": columns, "rows": rows[:MAX_ROWS], "more": more, "empty": empty}


@dataclass(frozen=True)
class Period:
    label: Any
    span: Tally.Span
    bars: int
    time_format: str


@dataclass(frozen=True)
class Series:
    label: Any
    tone: str
    value: Callable[[Figures], float | None]


PERIODS = {
    "day": Period(_("24 hours"), Tally.Span.HOUR, 24, "%m-%d %H:%M"),
    "week": Period(_("7 days"), Tally.Span.DAY, 7, "%Y-%m-%d"),
    "month": Period(_("30 days"), Tally.Span.DAY, 30, "%Y-%m-%d"),
}
_VOLUME = (Series(_("Calls"), "main", lambda each: each.calls),)
_FAILURES = (
    Series(_("Errors"), "bad", lambda each: each.errors),
    Series(_("Declined"), "caution", lambda each: each.outcomes[Outcome.DECLINED]),
    Series(_("Turned away"), "quiet", lambda each: each.turned_away),
)
_LATENCY = (
    Series(_("95th percentile"), "light", lambda each: each.p95_ms),
    Series(_("Median"), "main", lambda each: each.median_ms),
)


def activity(period: Period, person: Person) -> dict[str, Any]:
    """Return the home page's charts and tables, for the services that the person may see."""
    bounds, services = _bar_boundaries(period), visible_service_names(person)
    rows = of_services(tallies_between(bounds[0], bounds[-1]), services)
    whole, bars = total(rows), {}
    for start, end in pairwise(bounds):
        bars[_bar_label(start, period)] = total(of_services(tallies_between(start, end), services))
    tools = busiest(rows.exclude(capability=""), "capability")[:BUSIEST]
    links = linked_names(person, (name for name, _figures in tools))
    return {
        "calls": whole.calls,
        "charts": [
            _chart(_("Calls"), _number(whole.calls), _VOLUME, bars, _call_count),
            _chart(_("Error rate"), _percent(whole.error_percent), _FAILURES, bars, _call_count, stacked=True),
            _chart(_("Latency, 95th percentile"), _duration(whole.p95_ms), _LATENCY, bars, _duration),
        ],
        "busiest": [
            _busiest(_("Busiest agents"), _("Agent"), busiest(rows, "agent")),
            _busiest(_("Busiest capabilities"), _("Capability"), [(links[name], each) for name, each in tools]),
        ],
    }


def _bar_boundaries(period: Period) -> list[datetime]:
    """Return when each of the viewer's hours or days begins, and when the present one ends."""
    now, steps = timezone.localtime(), range(1 - period.bars, 2)
    if period.span == Tally.Span.DAY:
        return [start_of_day(now.date() + timedelta(days=step), timezone.get_current_timezone()) for step in steps]
    # Counted in UTC, where a change of the clocks neither skips an hour nor repeats one.
    this_hour = now.astimezone(UTC).replace(second=0, microsecond=0) - timedelta(minutes=now.minute)
    return [this_hour + timedelta(hours=step) for step in steps]


def _bar_label(start: datetime, period: Period) -> str:
    """Label a bar. An hour that comes twice, when the clocks go back, also gets its zone's abbreviation."""
    local = timezone.localtime(start)
    is_repeated = local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
    return local.strftime(period.time_format + (" %Z" if is_repeated else ""))


def _cells(figures: Figures) -> tuple[str, str, str]:
    return _number(figures.calls), _percent(figures.error_percent), _duration(figures.p95_ms)


def _number(value: float | None) -> str:
    return f"{value or 0:,.0f}"


def _percent(value: float | None) -> str:
    return "-" if value is None else "<0.1%" if 0 < value < 0.1 else f"{value:.1f}%"


def _duration(ms: float | None) -> str:
    return "-" if ms is None else f"{ms:.0f} ms" if ms < 1000 else f"{ms / 1000:.1f} s"


def _call_count(count: float | None) -> str:
    return ngettext("%s call", "%s calls", int(count or 0)) % _number(count)


def _chart(
    title: Any,
    headline: str,
    series: tuple[Series, ...],
    bars: dict[str, Figures],
    shown: Callable[[float | None], str],
    stacked: bool = False,
) -> dict[str, Any]:
    """Lay out a bar chart, in percent of its height. Unstacked series overlap, so give the largest first."""
    values = {time: [each.value(figures) for each in series] for time, figures in bars.items()}
    heights = {time: [value or 0 for value in bar] for time, bar in values.items()}
    peak = max(sum(bar) if stacked else max(bar) for bar in heights.values())
    top = _round_up(peak)
    columns = []
    for time, bar in heights.items():
        tops = [sum(bar[: index + 1]) if stacked else height for index, height in enumerate(bar)]
        parts = [
            {"tone": each.tone, "y": f"{100 - 100 * upper / top:.2f}", "height": f"{100 * height / top:.2f}"}
            for each, upper, height in zip(series, tops, bar, strict=True)
            if height
        ]
        texts = [(each.label, shown(value)) for each, value in zip(series, values[time], strict=True)]
        columns.append({"time": time, "parts": parts, "texts": texts})
    return {"title": title, "headline": headline, "series": series, "columns": columns, "top": peak and shown(top)}


def _round_up(value: float) -> float:
    power = 10 ** math.floor(math.log10(max(value, 1)))
    return next(step * power for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10) if step * power >= value)
