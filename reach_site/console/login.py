"""The password login form, which limits guesses."""

from typing import Any

from django.utils.translation import gettext_lazy as _
from unfold.forms import AuthenticationForm

from reach_site.accounts.guesses import GuessForm, login_allowances
from registry.access.people import has_admin


class LoginForm(AuthenticationForm, GuessForm):
    error_messages = AuthenticationForm.error_messages | {"invalid_login": _("The username or password is wrong.")}

    def clean(self) -> dict[str, Any] | None:
        if self.errors:
            return self.cleaned_data
        username = self.cleaned_data["username"]
        with self.guess(username, login_allowances(self.request, username)):
            return super().clean()

    def needs_first_admin(self) -> bool:
        return not has_admin()
