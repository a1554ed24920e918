"""A person's own pages: the menu under their name, personal keys, their time zone and two-step login."""

import textwrap
from typing import Any
from urllib.parse import parse_qs, urlsplit

import segno
from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminIntegerFieldWidget, UnfoldAdminPasswordWidget

from reach_base.pages.display import shown
from reach_base.pages.forms import SelectField, TextField, problems_on
from reach_base.pages.views import make_form, render_page, require
from reach_base.times import zone_names
from reach_site.accounts.guesses import own_password_allowances
from reach_site.accounts.login import WRONG_CODE, CodeForm, PersonForm, code_field, destination
from reach_site.accounts.middleware import browser_zone
from reach_site.console.access.snippets import mcp_snippets
from registry.access import keys
from registry.accounts import totp
from registry.accounts.sessions import mark_session
from registry.admin.base import author_of, person_of
from registry.admin.keys import state_badge
from registry.models import Person
from registry.roles import Author
from routing.calls.recovery.processes import site_url

_PENDING_SECRET = "offered_authenticator"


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
        if not (key := next((key for key in own if str(key.pk) == request.POST["revoke"]), None)):
            raise Http404
        keys.revoke_key(author_of(request), key)
        messages.success(request, _("The key is revoked."))
        return redirect("personal-keys")
    form = KeyForm(request)
    if form.is_valid():
        with problems_on(form):
            return _create(request, **form.cleaned_data)
    rows = [(key, state_badge(key), shown(key.expires_at), shown(key.last_used_at or _("Never"))) for key in own]
    return render_page(request, "accounts/personal_keys.html", _("Personal keys"), form=form, rows=rows)


def _create(request: HttpRequest, agent: str, label: str, days: int) -> HttpResponse:
    name, user_id = agent.split(":", 1)
    secret = keys.create_personal_key(author_of(request), person_of(request), name, user_id, label, days)
    title, usage = _("Your new key for %(agent)s") % {"agent": name}, _("Whoever has this key can call in your name.")
    context = {"secret": secret, "usage": usage, "back": request.path, "snippets": mcp_snippets(site_url())}
    return render_page(request, "accounts/personal_key_made.html", title, **context)


def time_zone_page(request: HttpRequest) -> HttpResponse:
    current = timezone.get_current_timezone_name()
    choices = [(name, name.replace("_", " ")) for name in sorted(zone_names())]
    help_text = _("Pages, filters and charts use it. Exports and the API stay in UTC.")
    field = SelectField(label=_("Time zone"), choices=choices, help_text=help_text, initial=current)
    form = make_form(request, {"time_zone": field})
    if form.is_valid():
        name = form.cleaned_data["time_zone"]
        Person.objects.filter(pk=person_of(request).pk).update(time_zone=name)
        messages.success(request, _("Times are now shown in %(zone)s.") % {"zone": name})
        return HttpResponseRedirect(destination(request))
    offered = zone if (zone := browser_zone(request)) != current else ""
    return render_page(request, "accounts/time_zone.html", _("Time zone"), form=form, browser_zone=offered)


class SetupForm(PersonForm):
    """Asks for the password, so that someone at an unattended screen cannot lock its owner out."""

    code = code_field(_("The six digits that the app now shows."), inputmode="numeric")
    password = forms.CharField(
        label=_("Your password"), strip=False, widget=UnfoldAdminPasswordWidget({"autocomplete": "current-password"})
    )

    def __init__(self, request: HttpRequest, person: Person) -> None:
        super().__init__(request, person)
        if not person.has_usable_password():
            del self.fields["password"]

    def clean_password(self) -> None:
        with self.guess(self.person.username, own_password_allowances(self.person)):
            if not self.person.check_password(self.cleaned_data["password"]):
                raise forms.ValidationError(_("The password is wrong."))


def two_step_page(request: HttpRequest) -> HttpResponse:
    person = person_of(request)
    return _manage(request, person) if totp.is_on(person) else _set_up(request, person)


def _set_up(request: HttpRequest, person: Person) -> HttpResponse:
    """Show a new secret, and turn two-step login on once the person enters a code from it."""
    # Kept in the session, so that reloading the page does not undo a scan.
    encrypted = bytes.fromhex(request.session.setdefault(_PENDING_SECRET, totp.new_encrypted_secret(person).hex()))
    form = SetupForm(request, person)
    if form.is_valid():
        if codes := totp.turn_on(person, encrypted, form.cleaned_data["code"]):
            del request.session[_PENDING_SECRET]
            _stay_logged_in(request, person)
            return _show_recovery_codes(request, _("Two-step login is on. These are your recovery codes"), codes)
        form.add_error("code", WRONG_CODE)
    uri = totp.setup_uri(person, encrypted)
    picture = segno.make_qr(uri).svg_data_uri(scale=4, light="white")
    secret = " ".join(textwrap.wrap(parse_qs(urlsplit(uri).query)["secret"][0], 4))
    return _form_page(request, "accounts/two_step_setup.html", form, picture=picture, secret=secret)


def _manage(request: HttpRequest, person: Person) -> HttpResponse:
    """Take a code, and then turn two-step login off or replace the recovery codes."""
    turning_off = "turn_off" in request.POST
    require(not (turning_off and settings.REACH_REQUIRE_TOTP))
    form = CodeForm(request, person)
    if not form.is_valid():
        return _form_page(request, "accounts/two_step.html", form, left=totp.recovery_codes_left(person))
    if not turning_off:
        return _show_recovery_codes(request, _("Your new recovery codes"), totp.replace_recovery_codes(person))
    totp.turn_off(Author.of(person), person)
    _stay_logged_in(request, person)
    messages.success(request, _("Two-step login is off."))
    return redirect("admin:index")


def _stay_logged_in(request: HttpRequest, person: Person) -> None:
    """Keep this session when the person's others are ended. It gets a new key, so a copy of its cookie ends too."""
    request.session.cycle_key()
    mark_session(request, person)


def _form_page(request: HttpRequest, template: str, form: CodeForm | SetupForm, **context: object) -> HttpResponse:
    context |= {"form": form, "required": settings.REACH_REQUIRE_TOTP}
    return form.with_status(render_page(request, template, _("Two-step login"), **context))


def _show_recovery_codes(request: HttpRequest, title: Any, codes: list[str]) -> HttpResponse:
    usage = _("Each logs you in once when you do not have your phone. Keep them apart from your password.")
    back = destination(request)
    return render_page(request, "console/shown_once.html", title, secret="\n".join(codes), usage=usage, back=back)
