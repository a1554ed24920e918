from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from audit.admin.display import badge
from audit.admin.forms import SelectField
from audit.admin.lists import choice_filter, column
from audit.admin.pages import ConsoleAdmin, Operation
from registry.admin.base import author_of
from registry.keys import create_key, revoke_key
from registry.kinds.base import named
from registry.models import Agent, Key, Person
from registry.roles import is_admin

_STATES = {"active": _("Active"), "revoked": _("Revoked")}


@admin.register(Key)
class KeyAdmin(ConsoleAdmin):
    introduction = _("Keys for the API. Each is shown once, when it is made; only its hash is kept.")
    list_display = ("key", "holder", "state", column("created_at", _("created")))
    list_select_related = ("agent", "person")
    list_filter = (
        choice_filter(
            "state",
            _("state"),
            lambda request: _STATES.items(),
            lambda keys, state: keys.filter(revoked_at__isnull=state == "active"),
        ),
    )
    search_fields = ("prefix", "agent__name", "person__username")
    fieldsets = ((None, {"fields": ("key", "holder", "state", "created_at", "revoked_at")}),)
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

    def form_fields(self, request: HttpRequest, row: None) -> dict[str, forms.Field]:
        choices: list[Any] = [
            ("", _("Choose…")),
            (_("Agents"), [(f"agent:{agent}", agent.name) for agent in Agent.objects.all()]),
            (_("People"), [(f"person:{person}", person.username) for person in Person.objects.filter(is_active=True)]),
        ]
        help_text = _("An agent's key makes calls. A person's key acts with that person's roles.")
        return {"holder": SelectField(label=_("Holder"), choices=choices, help_text=help_text)}

    def submit(self, request: HttpRequest, form: forms.Form, row: None) -> HttpResponse:
        kind, name = form.cleaned_data["holder"].split(":")
        holder = named(Agent, name, "holder") if kind == "agent" else Person.objects.get(username=name)
        return self.render(
            request,
            "shown_once",
            title=_("New key for %(holder)s") % {"holder": holder},
            secret=create_key(author_of(request), holder),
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
        return (_("agent %s") % key.agent) if key.agent else (_("person %s") % key.person)

    @admin.display(description=_("state"))
    def state(self, key: Key) -> str:
        state = "revoked" if key.revoked_at else "active"
        return badge(state, _STATES[state])
