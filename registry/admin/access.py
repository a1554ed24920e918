"""Agents and their grants."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from reach_base.pages.display import lines, link, page_url, row_link
from reach_base.pages.lists import badge_column
from registry.admin.agent_callbacks import WithCallbacks
from registry.admin.base import access_check_link
from registry.admin.kinds import KindAdmin
from registry.admin.stops import is_stopped, stop_links, stop_notices, stopped_badge
from registry.models import Agent, Grant, Key, Pause
from registry.roles import is_admin


@admin.register(Agent)
class AgentAdmin(WithCallbacks):
    introduction = _("The applications that call. Each needs a key, and can use only what its grants allow.")
    list_display = ("name", "summary", "type", "switch", "overview")
    list_filter = ("enabled",)
    fieldsets = (
        (None, {"fields": ("name", "description", "type", "enabled", "requires_user")}),
        (_("Access"), {"fields": ("grants", "keys", "personal_keys")}),
        (_("Limits"), {"fields": ("rate_limit",)}),
        WithCallbacks.CALLBACKS,
    )
    labels = WithCallbacks.labels | {"grants": _("Grants"), "keys": _("Keys")}
    help_texts = WithCallbacks.help_texts | {
        "type": _("Lets one grant, to type:NAME, cover every agent of this type."),
        "requires_user": _("Refuses its calls unless they say for which end user they are made."),
        "personal_keys": _(
            "Who may make a key of their own for this agent: user:ID, group:NAME, or * for all end users."
        ),
    }

    def links(self, request: HttpRequest, row: Agent) -> list[tuple[Any, str]]:
        overview = (_("Its tools, and how to connect"), reverse("agent-page", args=[row.name]))
        check = access_check_link(request, _("Can this agent do…?"), agent=row.name)
        return [overview, *check, *stop_links(request, Pause.Scope.AGENT, [row.name])]

    def notices(self, request: HttpRequest, row: Agent) -> Iterator[Any]:
        yield from stop_notices(request, agent=row.name)
        yield from super().notices(request, row)

    @admin.display(description=_("status"), ordering="enabled")
    def switch(self, row: Agent) -> str:
        return stopped_badge() if row.enabled and is_stopped(Pause.Scope.AGENT, row.name) else super().switch(row)

    @admin.display(description="")
    def overview(self, row: Agent) -> str:
        return link(reverse("agent-page", args=[row.name]), _("Its tools, and how to connect"))

    def value_of(self, request: HttpRequest, row: Agent, name: str) -> Any:
        if name == "grants":
            grants = Grant.objects.filter(subject__in=["*", row.name, f"type:{row.type}"])
            return _with_add_link(request, grants, link(page_url(Grant, "add", subject=row.name), _("Add a grant")))
        if name == "keys":
            new_key = link(page_url(Key, "add", holder=f"agent:{row.name}"), _("Create a key"))
            return _with_add_link(request, row.keys.filter(revoked_at=None), new_key)
        return super().value_of(request, row, name)

    def goes_with(self, row: Agent) -> Iterator[Any]:
        return (_("key %(key)s of %(agent)s") % {"key": key, "agent": row} for key in row.keys.all())


@admin.register(Grant)
class GrantAdmin(KindAdmin):
    introduction = _(
        "What agents and end users may call. Nothing is allowed without a grant, and a denial always wins."
    )
    list_display = ("subject", badge_column("effect", _("effect")), "action", "resource")
    list_filter = ("effect", "action")
    ordering = ("subject",)
    search_fields = ("subject", "resource")
    fieldsets = ((None, {"fields": ("subject", "effect", "action", "resource")}),)
    help_texts = {
        "subject": _(
            "An agent's name, type:NAME for every agent of a type, or * for all agents. Or end users, as user:ID or "
            "group:NAME. Once a tool is granted to any end user, a call needs the user's grant as well as the agent's."
        ),
        "action": _("Must match the capability's action, which for a workflow is execute. None implies another."),
        "resource": _(
            "SERVICE/CAPABILITY, where * matches any text, as in crm/*. Or label:NAME. "
            "A workflow is workflow/NAME, and each of its steps needs a grant too."
        ),
    }


def _with_add_link(request: HttpRequest, rows: Any, add_link: str) -> str:
    return lines([*map(row_link, rows), *([add_link] if is_admin(request.user) else [])])
