"""The health page, with each service's score, breaker, latency and load, and the emergency stop."""

import time
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _

from reach_base.pages.display import badge, moment, row_link
from reach_base.pages.forms import SelectField, TextField, problems_on
from reach_base.pages.views import make_form, render_form, render_page, require
from registry import pauses
from registry.access import ownership
from registry.admin.base import author_of, person_of
from registry.admin.links import stopped_badge
from registry.models import Pause, Service
from registry.roles import is_admin, sees_everything
from registry.snapshot import ServiceEntry, Snapshot, current_snapshot
from routing.resilience.health import HEALTHY_ABOVE, monitor_of
from routing.resilience.slots import running_calls


def may_see_health(request: HttpRequest) -> bool:
    return request.user.has_perm("registry.view_service")


def visible_pauses(request: HttpRequest) -> list[Pause]:
    """Return the emergency stops that the person may see. An owner sees those that affect their services."""
    if sees_everything(request.user):
        return list(Pause.objects.all())
    names = ownership.owned_services(person_of(request)).values("name")
    own = Pause.objects.filter(scope=Pause.Scope.SERVICE, name__in=names)
    return list(own | Pause.objects.filter(scope=Pause.Scope.WRITES)) if may_see_health(request) else []


def health_page(request: HttpRequest) -> HttpResponse:
    require(may_see_health(request))
    snapshot = current_snapshot()
    services = (row for row in ownership.visible_services(person_of(request)) if row.name in snapshot.services)
    rows = sorted((_row(snapshot, row, snapshot.services[row.name]) for row in services), key=lambda row: row["rank"])
    stops, may_pause = [(pause, moment(pause.paused_at)) for pause in visible_pauses(request)], is_admin(request.user)
    return render_page(request, "console/health.html", _("Health"), rows=rows, pauses=stops, may_pause=may_pause)


def pause_page(request: HttpRequest) -> HttpResponse:
    require(is_admin(request.user))
    snapshot = current_snapshot()
    choices: list[Any] = [
        ("", _("Choose what to stop")),
        ("writes:", _("All writes")),
        (_("Services"), [(f"service:{name}", name) for name in snapshot.services]),
        (_("Agents"), [(f"agent:{name}", name) for name in snapshot.agents]),
    ]
    fields = {
        "what": SelectField(label=_("Stop"), choices=choices),
        "reason": TextField(label=_("Reason"), required=False),
    }
    form = make_form(request, fields, {"what": request.GET.get("what")})
    if form.is_valid():
        scope, name = form.cleaned_data["what"].split(":")
        with problems_on(form):
            pauses.pause(author_of(request), scope, name, form.cleaned_data["reason"])
            messages.success(request, _("Stopped %(what)s.") % {"what": Pause(scope=scope, name=name)})
            return redirect(_origin(request))
    notice = _("New calls are refused and queued ones are held. A request that has left is not recalled.")
    return render_form(request, _("Emergency stop"), form, notice, _("Stop now"))


def resume(request: HttpRequest, pk: int) -> HttpResponse:
    require(is_admin(request.user))
    # By id, so that a stale page cannot lift a later pause of the same thing.
    pause = Pause.objects.filter(pk=pk).first()
    if pause and request.method != "POST":
        question = _("New calls are accepted again, and those that were held in the queue are sent.")
        context = {"original": pause, "question": question, "back": _origin(request)}
        return render_page(request, "console/confirm.html", _("Resume"), **context)
    if pause and pauses.resume(author_of(request), pause.scope, pause.name):
        messages.success(request, _("Resumed %(what)s.") % {"what": pause})
    return redirect(_origin(request))


def _origin(request: HttpRequest) -> str:
    """Return the page that the person came from."""
    path = request.GET.get("next", "")
    return path if path.startswith("/") and url_has_allowed_host_and_scheme(path, None) else reverse("health")


def _row(snapshot: Snapshot, row: Service, service: ServiceEntry) -> dict[str, Any]:
    health, now = monitor_of(service).health, time.time()
    score, breaker = health.score(now), health.breaker(now)
    paused = ("service", service.name) in snapshot.pauses
    if paused or not service.enabled:
        state = stopped_badge() if paused else badge("disabled", _("Disabled"))
    elif score > HEALTHY_ABOVE:
        state = badge("success", _("Healthy")) if health.seen_at else badge("", _("No calls yet"))
    else:
        state = badge("warning", _("Degraded")) if breaker == "closed" else badge("failed", _("Failing"))
    return {
        "rank": (not service.enabled, score, service.name),
        "name": service.name,
        "link": row_link(row),
        "state": state,
        "paused": paused,
        "score": score,
        "breaker": {"closed": _("Closed"), "open": _("Open"), "half_open": _("Half open")}[breaker],
        "latency": f"{health.latency * 1000:,.0f} ms" if health.seen_at else "-",
        "failures": f"{health.failure_rate_at(now):.0%}" if health.seen_at else "-",
        "load": f"{running_calls(service)} / {service.limits['running']}",
    }
