"""What the call pages have in common."""

from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from audit.admin.display import badge, page_url, side_by_side
from audit.search.scope import scope_of
from routing.calls.models import Call
from routing.calls.states import Status


def status_badges(call: Call) -> str:
    shown = Status(call.shown_status if call.is_run else call.status)
    status = badge(shown.value, shown.label)
    return side_by_side(status, badge(call.resolution, call.get_resolution_display())) if call.resolution else status


def length(time: timedelta) -> str:
    ms = max(0, round(time / timedelta(milliseconds=1)))
    if ms < 1000:
        return _("%d ms") % ms
    if ms < 60_000:
        return _("%.1f s") % (ms / 1000)
    minutes, seconds = divmod(ms // 1000, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return _("%(days)d d %(hours)d h") % {"days": days, "hours": hours}
    if hours:
        return _("%(hours)d h %(minutes)d min") % {"hours": hours, "minutes": minutes}
    return _("%(minutes)d min %(seconds)d s") % {"minutes": minutes, "seconds": seconds}


def trace_url(request: HttpRequest, trace_id: str) -> str:
    """Blank for someone who may not read the history."""
    return f"{reverse('trace')}?{urlencode({'id': trace_id})}" if scope_of(request.user) else ""


def tabs(request: HttpRequest) -> list[tuple[str, str]]:
    """The views of the calls that the person may open."""
    sees_rows = request.user.has_perm("calls.view_call")
    views = [
        (_("All"), "changelist", sees_rows),
        (_("Live"), "live", scope_of(request.user) is not None),
        (_("Unknown"), "unknown", sees_rows),
    ]
    return [(label, page_url(Call, name)) for label, name, offered in views if offered]


def call_page(request: HttpRequest, template: str, title: Any, **context: Any) -> HttpResponse:
    shared = admin.site.each_context(request) | {"title": title}
    return TemplateResponse(request, f"calls/{template}.html", shared | context)
