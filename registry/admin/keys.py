from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminIntegerFieldWidget

from audit.admin.display import badge
from audit.admin.forms import SelectField
from audit.admin.lists import choice_filter, column
from audit.admin.pages import ConsoleAdmin, Operation
from registry.admin.base import author_of
from registry.keys import create_key, revoke_key
from registry.kinds.base import named
from registry.models import Agent, Key, Person
from registry.roles import is_admin

_STATES = {"active": _("Active"), "expired": _("Expired"), "revoked": _("Revoked")}


def state_badge(key: Key) -> str:
    return badge(key.state, (_STATES | {"suspended": _("Suspended")})[key.state])


def _in_state(keys: QuerySet[Key], state: str) -> QuerySet[Key]:
    keys = keys.filter(revoked_at__isnull=state != "revoked")
    if state == "revoked":
        return keys
    return (keys.filter if state == "expired" else keys.exclude)(expires_at__lte=timezone.now())


@admin.register(Key)
class KeyAdmin(ConsoleAdmin):
    introduction = _("Keys for the API. Each is shown once, when it is made; only its hash is kept.")
    list_display = (
        *("key", "holder", "state", column("created_at", _("created"))),
        *(column("expires_at", _("expires")), column("last_used_at", _("last used"))),
    )
    list_select_related = ("agent", "person", "end_user")
    list_filter = (choice_filter("state", _("state"), lambda request: _STATES.items(), _in_state),)
    search_fields = ("prefix", "agent__name", "person__username")
    fieldsets = (
        (
            None,
            {"fields": ("key", "holder", "label", "days", "state", "created_at", "expiry", "last_use", "revoked_at")},
        ),
    )
    submit_label = _("Create key")
    operations = (
        Operation(
            "revoke",
            _("Revoke key"),
            _("Whatever uses this key is refused from its next request on. This cannot be undone."),
            "registry.change_key",
            lambda key: key.revoked_at is None,
        ),
    )

    def has_add_permission(self, request: HttpRequest) -> bool:
        return is_admin(request.user)

    def history_subject(self, row: Key) -> str:
        return f"key {row}"

    def value_of(self, request: HttpRequest, row: Key, name: str) -> Any:
        return None if name == "days" else super().value_of(request, row, name)

    def form_fields(self, request: HttpRequest, row: None) -> dict[str, forms.Field]:
        choices: list[Any] = [
            ("", _("Choose…")),
            (_("Agents"), [(f"agent:{agent}", agent.name) for agent in Agent.objects.all()]),
            (_("People"), [(f"person:{person}", person.username) for person in Person.objects.filter(is_active=True)]),
        ]
        help_text = _("An agent's key makes calls. A person's key acts with that person's roles.")
        return {
            "holder": SelectField(label=_("Holder"), choices=choices, help_text=help_text),
            "days": forms.IntegerField(
                label=_("Valid for (days)"),
                required=False,
                widget=UnfoldAdminIntegerFieldWidget,
                help_text=_("Blank makes a key that works until it is revoked."),
            ),
        }

    def submit(self, request: HttpRequest, form: forms.Form, row: None) -> HttpResponse:
        kind, name = form.cleaned_data["holder"].split(":")
        holder = named(Agent, name, "holder") if kind == "agent" else Person.objects.get(username=name)
        return self.render(
            request,
            "shown_once",
            title=_("New key for %(holder)s") % {"holder": holder},
            secret=create_key(author_of(request), holder, form.cleaned_data["days"]),
            usage=_("Send it with each request, in the header Authorization: Bearer KEY."),
        )

    def revoke(self, request: HttpRequest, key: Key) -> None:
        revoke_key(author_of(request), key)
        messages.success(request, _("The key is revoked."))

    @admin.display(description=_("key"))
    def key(self, key: Key) -> str:
        return str(key)

    @admin.display(description=_("holder"))
    def holder(self, key: Key) -> str:
        if key.end_user_id:
            return _("agent %(agent)s, for %(person)s alone") % {"agent": key.agent, "person": key.person}
        return (_("agent %s") % key.agent) if key.agent else (_("person %s") % key.person)

    @admin.display(description=_("state"))
    def state(self, key: Key) -> str:
        return state_badge(key)

    @admin.display(description=_("expires"))
    def expiry(self, key: Key) -> Any:
        return key.expires_at or _("Never")

    @admin.display(description=_("last used"))
    def last_use(self, key: Key) -> Any:
        return key.last_used_at or _("Never")
