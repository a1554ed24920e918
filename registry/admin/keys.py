"""The pages of API keys: creating, naming, finding and revoking them."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.views.main import PAGE_VAR, SEARCH_VAR
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from unfold.widgets import UnfoldAdminIntegerFieldWidget

from reach_base.pages.base import ConsoleAdmin, Operation
from reach_base.pages.display import badge, page_url
from reach_base.pages.forms import SelectField, TextField
from reach_base.pages.lists import choice_filter, column, computed
from reach_base.pages.views import require
from registry.access import keys
from registry.admin.base import author_of
from registry.manifests.kinds.base import named
from registry.models import Agent, Key, Person
from registry.roles import is_admin

_STATES = {"active": _("Active"), "expired": _("Expired"), "revoked": _("Revoked")}


def state_badge(key: Key) -> str:
    return badge(key.state, (_STATES | {"suspended": _("Suspended")})[key.state])


def _in_state(rows: QuerySet[Key], state: str) -> QuerySet[Key]:
    rows = rows.filter(revoked_at__isnull=state != "revoked")
    if state == "revoked":
        return rows
    return (rows.filter if state == "expired" else rows.exclude)(expires_at__lte=timezone.now())


@admin.register(Key)
class KeyAdmin(ConsoleAdmin):
    introduction = _("Keys for the API. Each is shown once, when it is made; only its hash is kept.")
    list_display = (
        *("key", column("label", _("name")), "holder", "state", column("created_at", _("created"))),
        *(column("expires_at", _("expires")), column("last_used_at", _("last used"))),
    )
    list_select_related = ("agent", "person", "end_user")
    list_filter = (choice_filter("state", _("state"), lambda request: _STATES.items(), _in_state),)
    search_fields = ("prefix", "label", "agent__name", "person__username")
    change_list_template = "console/key_list.html"
    fieldsets = (
        (
            None,
            {"fields": ("key", "holder", "name", "days", "state", "created_at", "expiry", "last_use", "revoked_at")},
        ),
    )
    operations = (
        Operation(
            "revoke",
            _("Revoke key"),
            _("Whatever uses this key is refused from its next request on. This cannot be undone."),
            "registry.change_key",
            lambda key: key.revoked_at is None,
        ),
    )

    name = computed(_("name"), lambda key: key.label)
    key = computed(_("key"), str)
    state = computed(_("state"), state_badge)
    expiry = computed(_("expires"), lambda key: key.expires_at or _("Never"))
    last_use = computed(_("last used"), lambda key: key.last_used_at or _("Never"))

    def has_add_permission(self, request: HttpRequest) -> bool:
        return is_admin(request.user)

    def has_change_permission(self, request: HttpRequest, obj: Key | None = None) -> bool:
        """Let admins rename a key, unless it is a personal one."""
        return is_admin(request.user) and not (obj and obj.end_user_id)

    def get_urls(self) -> list[URLPattern]:
        find = self.admin_site.admin_view(require_POST(self._find))
        return [path("find/", find, name="registry_key_find"), *super().get_urls()]

    def render(self, request: HttpRequest, template: str, row: Any = None, **context: Any) -> HttpResponse:
        context["submit_label"] = _("Save name") if row else _("Create key")
        return super().render(request, template, row, **context)

    def title_of(self, row: Key) -> str:
        return f"{row.label} ({row})" if row.label else str(row)

    def history_subject(self, row: Key) -> str:
        return f"key {row}"

    def value_of(self, request: HttpRequest, row: Key, name: str) -> Any:
        return None if name == "days" else super().value_of(request, row, name)

    def form_fields(self, request: HttpRequest, row: Key | None) -> dict[str, forms.Field]:
        name = TextField(
            label=_("Name"),
            required=False,
            max_length=keys.MAX_NAME_LENGTH,
            initial=row and row.label,
            help_text=_("Where it is used, such as Help desk, production. It tells the holder's keys apart."),
        )
        if row:
            return {"name": name}
        choices: list[Any] = [
            ("", _("Choose…")),
            (_("Agents"), [(f"agent:{agent}", agent.name) for agent in Agent.objects.all()]),
            (_("People"), [(f"person:{person}", person.username) for person in Person.objects.filter(is_active=True)]),
        ]
        help_text = _("An agent's key makes calls. A person's key acts with that person's roles.")
        return {
            "holder": SelectField(label=_("Holder"), choices=choices, help_text=help_text),
            "name": name,
            "days": forms.IntegerField(
                label=_("Valid for (days)"),
                required=False,
                widget=UnfoldAdminIntegerFieldWidget,
                help_text=_("Blank makes a key that works until it is revoked."),
            ),
        }

    def submit(self, request: HttpRequest, form: forms.Form, row: Key | None) -> HttpResponse:
        if row:
            keys.rename_key(author_of(request), row, form.cleaned_data["name"])
            messages.success(request, _("The key's name is saved."))
            return redirect(page_url(Key, "changelist"))
        kind, name = form.cleaned_data["holder"].split(":")
        holder = named(Agent, name, "holder") if kind == "agent" else Person.objects.get(username=name)
        secret = keys.create_key(author_of(request), holder, form.cleaned_data["days"], form.cleaned_data["name"])
        title = _("New key for %(holder)s") % {"holder": holder}
        usage = _("Send it with each request, in the header Authorization: Bearer KEY.")
        return self.render(request, "shown_once", title=title, secret=secret, usage=usage)

    def revoke(self, request: HttpRequest, key: Key) -> None:
        keys.revoke_key(author_of(request), key)
        messages.success(request, _("The key is revoked."))

    def _find(self, request: HttpRequest) -> HttpResponse:
        """Go to a pasted key's page, or search the list. No more of a key than its prefix gets into an address."""
        require(self.has_view_permission(request))
        words = request.POST.get("q", "").strip()
        if secret := keys.pasted_key(words):
            if key := keys.find_key(secret):
                return redirect(page_url(key, "change", key.pk))
            messages.warning(request, _("No key here is exactly that one. Any that begin like it are listed."))
            words = secret[: keys.PREFIX_LENGTH]
        filters = {name: value for name, value in request.GET.dict().items() if name != PAGE_VAR}
        return redirect(reverse("admin:registry_key_changelist", query=filters | {SEARCH_VAR: words}))

    @admin.display(description=_("holder"))
    def holder(self, key: Key) -> str:
        if key.end_user_id:
            return _("agent %(agent)s, for %(person)s alone") % {"agent": key.agent, "person": key.person}
        return (_("agent %s") % key.agent) if key.agent else (_("person %s") % key.person)
