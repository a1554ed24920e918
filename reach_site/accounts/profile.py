"""A person's own pages: the menu under their name, their personal keys, and their time zone."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminIntegerFieldWidget

from reach_base.pages.display import shown
from reach_base.pages.forms import SelectField, TextField, add_problems
from reach_base.problems import InvalidInput
from reach_base.times import zone_names
from reach_site.accounts.login import destination, page
from reach_site.accounts.middleware import browser_zone
from reach_site.console.access.snippets import mcp_snippets
from registry.access import keys
from registry.admin.base import author_of, person_of
from registry.admin.keys import state_badge
from registry.models import Key, Person
from routing.calls.recovery.processes import site_url


def account_links(request: HttpRequest) -> list[dict[str, Any]]:
    """The menu under the person's name."""
    links = [
        {"title": _("Two-step login"), "link": reverse("two-step")},
        {"title": _("Personal keys"), "link": reverse("personal-keys")},
        {"title": _("Time zone"), "link": reverse("time-zone")},
    ]
    if isinstance(request.user, Person) and request.user.has_usable_password():
        links.insert(0, {"title": _("Change password"), "link": reverse("admin:password_change")})
    return links


class KeyForm(forms.Form):
    agent = SelectField(label=_("Agent"), help_text=_("The key can use the tools that this agent may use for you."))
    label = TextField(label=_("Name"), max_length=64, required=False, help_text=_("Where it will be, such as Laptop."))
    days = forms.IntegerField(
        label=_("Valid for (days)"), initial=keys.PERSONAL_DAYS, widget=UnfoldAdminIntegerFieldWidget
    )

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request.POST if request.method == "POST" else None)
        self.offered = [
            (f"{agent}:{user}", _("%(agent)s, as %(user)s") % {"agent": agent, "user": user})
            for agent, user in keys.personal_choices(person_of(request))
        ]
        self.fields["agent"].choices = self.offered  # type: ignore[attr-defined]


def personal_keys_page(request: HttpRequest) -> HttpResponse:
    """List, create and revoke the person's own keys, which are for desktop MCP clients."""
    own = keys.personal_keys(person_of(request)).filter(revoked_at=None)
    if "revoke" in request.POST:
        return _revoke(request, next((key for key in own if str(key.pk) == request.POST["revoke"]), None))
    form = KeyForm(request)
    if form.is_valid():
        try:
            return _create(request, **form.cleaned_data)
        except InvalidInput as error:
            add_problems(form, error.problems)
    rows = [(key, state_badge(key), shown(key.expires_at), shown(key.last_used_at or _("Never"))) for key in own]
    return page(request, "accounts/personal_keys.html", title=_("Personal keys"), form=form, rows=rows)


def _create(request: HttpRequest, agent: str, label: str, days: int) -> HttpResponse:
    name, user_id = agent.split(":", 1)
    secret = keys.create_personal_key(author_of(request), person_of(request), name, user_id, label, days)
    return page(
        request,
        "accounts/personal_key_made.html",
        title=_("Your new key for %(agent)s") % {"agent": name},
        secret=secret,
        usage=_("Whoever has this key can call in your name."),
        back=request.path,
        snippets=mcp_snippets(site_url()),
    )


def _revoke(request: HttpRequest, key: Key | None) -> HttpResponse:
    if key is None:
        raise Http404
    keys.revoke_key(author_of(request), key)
    messages.success(request, _("The key is revoked."))
    return redirect("personal-keys")


class ZoneForm(forms.Form):
    time_zone = SelectField(
        label=_("Time zone"),
        choices=lambda: [(name, name.replace("_", " ")) for name in sorted(zone_names())],
        help_text=_("Pages, filters and charts use it. Exports and the API stay in UTC."),
    )


def time_zone_page(request: HttpRequest) -> HttpResponse:
    current = timezone.get_current_timezone_name()
    form = ZoneForm(request.POST if request.method == "POST" else None, initial={"time_zone": current})
    if form.is_valid():
        name = form.cleaned_data["time_zone"]
        Person.objects.filter(pk=person_of(request).pk).update(time_zone=name)
        messages.success(request, _("Times are now shown in %(zone)s.") % {"zone": name})
        return HttpResponseRedirect(destination(request))
    offered = zone if (zone := browser_zone(request)) != current else ""
    return page(request, "accounts/time_zone.html", title=_("Time zone"), form=form, browser_zone=offered)
