"""The sidebar, which offers each person only what they can open."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.db.models import Model
from django.http import HttpRequest
from django.urls import reverse
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from approvals.queue import waiting_for
from approvals.views import may_decide
from audit.admin.display import page_url
from audit.models import Alert, Delivery, Entry
from reach_site.console.health import may_see_health
from reach_site.console.usage import may_see_usage
from registry.admin.base import person_of
from registry.models import Agent, Capability, Channel, Credential, EndUser, Grant, Key, Person, Rule, Service, Team
from registry.roles import Role, roles_of, sees_everything
from routing.calls.admin.display import tabs
from routing.calls.models import Call

# Each page, with the name of its Material Symbols icon.
_GROUPS: list[tuple[Any, dict[type[Model], str]]] = [
    (_("Activity"), {Call: "swap_horiz", Entry: "history", Alert: "notifications"}),
    (_("Tools"), {Service: "dns", Capability: "build", Credential: "lock"}),
    (_("Access"), {Agent: "smart_toy", EndUser: "badge", Grant: "verified_user", Rule: "rule", Key: "key"}),
    (_("Notifications"), {Channel: "campaign", Delivery: "outbox"}),
    (_("Organisation"), {Person: "person", Team: "groups"}),
]


def may_open(request: HttpRequest, model: type[Model]) -> bool:
    return admin.site.get_model_admin(model).has_view_permission(request)


def page_title(model: type[Model]) -> str:
    return capfirst(str(model._meta.verbose_name_plural))


def lives_in_queue(request: HttpRequest) -> bool:
    """The queue is the home of someone who is only an approver."""
    return roles_of(request.user) == {Role.APPROVER}


def sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    groups: list[dict[str, Any]] = [{"items": list(_own_pages(request))}]
    for title, icons in _GROUPS:
        items = [
            {"title": page_title(model), "icon": icon, "link": link}
            for model, icon in icons.items()
            if (link := _first_page(request, model))
        ]
        groups.append({"title": title, "items": items})
    return groups


def _first_page(request: HttpRequest, model: type[Model]) -> str:
    """Blank if the person may open none. Of the calls, an owner has only the live board."""
    if model is Call:
        return next((url for _label, url in tabs(request)), "")
    return page_url(model, "changelist") if may_open(request, model) else ""


def _own_pages(request: HttpRequest) -> Iterator[dict[str, Any]]:
    if not lives_in_queue(request):
        yield {"title": _("Home"), "icon": "home", "link": reverse("admin:index")}
    if may_decide(request):
        link = reverse("approvals:queue")
        # The approval pages change without reloading, so there the count would go stale.
        count = 0 if request.path.startswith(link) else waiting_for(person_of(request)).count()
        yield {"title": _("Approvals"), "icon": "how_to_reg", "link": link, "badge": count}
    if may_see_health(request):
        yield {"title": _("Health"), "icon": "monitor_heart", "link": reverse("health")}
    if may_see_usage(request):
        yield {"title": _("Usage"), "icon": "bar_chart", "link": reverse("usage")}
    if sees_everything(request.user):
        yield {"title": _("Check access"), "icon": "help", "link": reverse("access-check")}
        yield {"title": _("Integrity"), "icon": "fact_check", "link": reverse("integrity")}
