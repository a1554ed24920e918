"""The page on which people turn their own two-step login on and off."""

import textwrap
from typing import Any
from urllib.parse import parse_qs, urlsplit

import segno
from django import forms
from django.conf import settings
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminPasswordWidget

from reach_site.accounts.guesses import own_password_allowances
from reach_site.accounts.login import WRONG_CODE, CodeForm, PersonForm, code_field, destination, page
from registry.accounts import totp
from registry.accounts.sessions import mark_session
from registry.admin.base import person_of
from registry.models import Person
from registry.roles import Author

_PENDING_SECRET = "offered_authenticator"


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
    return _form_page(
        request,
        "accounts/two_step_setup.html",
        form,
        picture=segno.make_qr(uri).svg_data_uri(scale=4, light="white"),
        secret=" ".join(textwrap.wrap(parse_qs(urlsplit(uri).query)["secret"][0], 4)),
    )


def _manage(request: HttpRequest, person: Person) -> HttpResponse:
    """Take a code, and then turn two-step login off or replace the recovery codes."""
    turning_off = "turn_off" in request.POST
    if turning_off and settings.REACH_REQUIRE_TOTP:
        raise PermissionDenied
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
    shared = {"title": _("Two-step login"), "form": form, "required": settings.REACH_REQUIRE_TOTP}
    return form.with_status(page(request, template, **shared, **context))


def _show_recovery_codes(request: HttpRequest, title: Any, codes: list[str]) -> HttpResponse:
    usage = _("Each logs you in once when you do not have your phone. Keep them apart from your password.")
    back = destination(request)
    return page(request, "console/shown_once.html", title=title, secret="\n".join(codes), usage=usage, back=back)
