"""The forms of two-step login."""

from typing import Any

from django import forms
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminPasswordWidget, UnfoldAdminTextInputWidget

from reach_site.accounts.guesses import GuessForm, code_allowances, own_password_allowances, record_failure
from registry.accounts import totp
from registry.models import Person

WRONG_CODE = _("That code is wrong, or has been used. Wait for the next one, and check your phone's clock.")


def _code_field(help_text: Any, **attributes: Any) -> forms.CharField:
    widget = UnfoldAdminTextInputWidget({"autocomplete": "one-time-code", "spellcheck": "false", **attributes})
    return forms.CharField(label=_("Code"), help_text=help_text, max_length=40, widget=widget)


class _PersonForm(GuessForm):
    def __init__(self, request: HttpRequest, person: Person) -> None:
        super().__init__(request.POST if request.method == "POST" else None)
        self.request, self.person = request, person


class CodeForm(_PersonForm):
    """Validating it uses the code up."""

    code = _code_field(_("The six digits in your authenticator app, or a recovery code."), autofocus=True)

    def clean_code(self) -> None:
        with self.guess(self.person.username, code_allowances(self.person)):
            if not totp.use_code(self.person, self.cleaned_data["code"]):
                record_failure(self.request, self.person.username)
                raise forms.ValidationError(WRONG_CODE)


class SetupForm(_PersonForm):
    """Asks for the password, so that someone at an unattended screen cannot lock its owner out."""

    code = _code_field(_("The six digits that the app now shows."), inputmode="numeric")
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
