"""The pages that decide who may call what: agents, grants, rules and end users."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from reach_base.pages.display import lines, link, page_url, row_link
from reach_base.pages.forms import LongTextField
from reach_base.pages.lists import badge_column, computed
from registry.admin.fields import person_choices
from registry.admin.kinds import KindAdmin
from registry.admin.links import access_check_link, stop_links, stop_notices
from registry.manifests.kinds.agents import PROXY_LOGIN
from registry.manifests.kinds.base import Document
from registry.manifests.kinds.rules import VARIABLES
from registry.models import Agent, EndUser, Grant, Key, Pause, Rule
from registry.roles import is_admin


@admin.register(Agent)
class AgentAdmin(KindAdmin):
    introduction = _("The applications that call. Each needs a key, and can use only what its grants allow.")
    list_display = ("name", "summary", "type", "switch", "overview")
    stop_scope = Pause.Scope.AGENT
    list_filter = ("enabled",)
    fieldsets = (
        (None, {"fields": ("name", "description", "type", "enabled", "requires_user")}),
        (_("Access"), {"fields": ("grants", "keys", "personal_keys")}),
        (_("Limits"), {"fields": ("rate_limit",)}),
        (
            _("Callbacks"),
            {
                "fields": (
                    "callback_urls",
                    "callback_secret",
                    "callback_proxy",
                    "callback_proxy_username",
                    "callback_proxy_password",
                    "callback_ca_cert",
                )
            },
        ),
    )
    labels = {
        "grants": _("Grants"),
        "keys": _("Keys"),
        "callback_urls": _("Addresses"),
        "callback_secret": _("Signing secret"),
        "callback_proxy": _("Outbound proxy"),
        "callback_proxy_username": _("Proxy's user name"),
        "callback_proxy_password": _("Proxy's password"),
        "callback_ca_cert": _("CA certificate"),
    }
    help_texts = {
        "callback_urls": _("One a line. A call may name one of these, exactly, as its callback_url."),
        "callback_secret": _(
            "whsec_ and then the output of `openssl rand -base64 32`. It is never shown again; blank keeps it."
        ),
        "callback_proxy": _("Such as http://proxy:3128, if the gateway cannot connect directly."),
        "callback_proxy_password": _("It is never shown again; blank keeps it."),
        "callback_ca_cert": _("In PEM, if the receiver's certificate comes from a private authority."),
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

    def document_from(self, form: forms.Form, row: Any) -> Document:
        document = super().document_from(form, row)
        # A secret from the form is no longer the variable's, and with no address the variable has no use.
        if "callback_secret" in document or not document.get("callback_urls"):
            document.pop("callback_secret_env", None)
        return PROXY_LOGIN.from_form(document)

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


@admin.register(Rule)
class RuleAdmin(KindAdmin):
    introduction = _("Conditions that deny a granted call, or hold it for approval. A rule that fails denies.")
    list_display = ("name", "capability", "condition", badge_column("effect", _("effect")))
    list_filter = ("effect",)
    previews_notes = True
    search_fields = ("name", "description", "capability", "when")
    fieldsets = ((None, {"fields": ("name", "description", "capability", "when", "effect")}),)
    help_texts = {
        "description": _("The agent and the approvers are told this. They are not shown the condition."),
        "capability": _("A capability's name, where * matches any text, as in delete_*."),
    }

    condition = computed(_("when"), lambda rule: format_html("<code>{}</code>", Truncator(rule.when).chars(70)))

    def form_fields(self, request: HttpRequest, row: Rule | None) -> dict[str, forms.Field]:
        when = LongTextField(
            label=_("When"),
            rows=4,
            style="reach-code-input",
            initial=row and row.when,
            help_text=render_to_string("console/rule_help.html", {"variables": VARIABLES.items()}),
        )
        return super().form_fields(request, row) | {"when": when}


@admin.register(EndUser)
class EndUserAdmin(KindAdmin):
    introduction = _("Those for whom agents act. A user who is not listed here has no groups, and level 1.")
    list_display = ("user_id", "group_names", "level", "person", "switch")
    list_filter = ("enabled",)
    search_fields = ("user_id", "person__username")
    fieldsets = ((None, {"fields": ("user_id", "groups", "level", "enabled", "person")}),)
    choices = {"person": person_choices}
    help_texts = {
        "user_id": _("As calls give it in context.user_id. It cannot be changed later."),
        "groups": _("One a line. A grant to group:NAME covers everyone in the group."),
        "level": _("1 to 10. Risk is higher below 2 for confidential and financial data, and below 3 for restricted."),
        "enabled": _("Turning this off stops every call for this user, including those that are waiting."),
        "person": _("Their login here, if they have one. Nobody can approve a call that was made for them."),
    }

    group_names = computed(_("groups"), lambda user: ", ".join(user.groups))
