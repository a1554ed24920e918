"""The sidebar, which offers each person only what they can open."""

from typing import Any

from django.contrib import admin
from django.db.models import Model
from django.http import HttpRequest
from django.urls import reverse
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from audit.admin.display import page_url
from audit.models import Alert, Delivery, Entry
from registry.models import Agent, Capability, Channel, Credential, Grant, Key, Person, Service, Team
from routing.calls.models import Call

# Each page, with the name of its Material Symbols icon.
_GROUPS: list[tuple[Any, dict[type[Model], str]]] = [
    (_("Activity"), {Call: "swap_horiz", Entry: "history", Alert: "notifications"}),
    (_("Tools"), {Service: "dns", Capability: "build", Credential: "lock"}),
    (_("Access"), {Agent: "smart_toy", Grant: "verified_user", Key: "key"}),
    (_("Notifications"), {Channel: "campaign", Delivery: "outbox"}),
    (_("Organisation"), {Person: "person", Team: "groups"}),
]


def may_open(request: HttpRequest, model: type[Model]) -> bool:
    return admin.site.get_model_admin(model).has_view_permission(request)


def page_title(model: type[Model]) -> str:
    return capfirst(str(model._meta.verbose_name_plural))


def sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    groups: list[dict[str, Any]] = [{"items": [{"title": _("Home"), "icon": "home", "link": reverse("admin:index")}]}]
    for title, icons in _GROUPS:
        items = [
            {"title": page_title(model), "icon": icon, "link": page_url(model, "changelist")}
            for model, icon in icons.items()
            if may_open(request, model)
        ]
        groups.append({"title": title, "items": items})
    return groups
