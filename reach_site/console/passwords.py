"""The forms that take a password: logging in, changing it, and setting it from a one-time link."""

from typing import Any

from django.contrib import admin, messages
from django.contrib.auth.forms import SetPasswordForm
from django.contrib.auth.hashers import make_password
from django.contrib.auth.views import PasswordChangeView
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse_lazy
from django.utils.http import urlsafe_base64_decode
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.cache import never_cache
from unfold.forms import AdminOwnPasswordChangeForm, AuthenticationForm
from unfold.widgets import INPUT_CLASSES

from audit.history.entries import record_change
from reach_site.accounts.guesses import GuessForm, login_allowances, own_password_allowances, remember_browser
from registry.access.people import has_admin
from registry.accounts.sessions import link_tokens
from registry.models import Person


class LoginForm(AuthenticationForm, GuessForm):
    error_messages = AuthenticationForm.error_messages | {
        "invalid_login": gettext_lazy("The username or password is wrong.")
    }

    def clean(self) -> dict[str, Any] | None:
        if self.errors:
            return self.cleaned_data
        username = self.cleaned_data["username"]
        with self.guess(username, login_allowances(self.request, username)):
            return super().clean()

    def needs_first_admin(self) -> bool:
        return not has_admin()


class PasswordForm(SetPasswordForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for field in self.fields.values():
            field.widget.attrs["class"] = " ".join(INPUT_CLASSES)


class ChangeForm(GuessForm, AdminOwnPasswordChangeForm):
    def clean_old_password(self) -> str:
        with self.guess(self.user.username, own_password_allowances(self.user)):
            return super().clean_old_password()

    def save(self) -> Person:
        # Saving every field would undo a deactivation made while the password was being hashed.
        super().save(commit=False).save(update_fields=["password"])
        return self.user


class ChangePassword(PasswordChangeView):
    """Changes the person's own password, which ends all their other logins."""

    form_class = ChangeForm
    success_url = reverse_lazy("admin:password_change_done")

    def get_form(self, form_class: Any = None) -> ChangeForm:
        form: Any = super().get_form(form_class)
        form.request = self.request
        return form

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return admin.site.each_context(self.request) | super().get_context_data(**kwargs)

    def form_valid(self, form: Any) -> HttpResponse:
        return remember_browser(super().form_valid(form), form.user)

    def form_invalid(self, form: Any) -> HttpResponse:
        return form.with_status(super().form_invalid(form))


# Django's own view would copy the token into the session, and let two racing requests both use it.
@never_cache
def set_password(request: HttpRequest, uidb64: str, token: str) -> HttpResponse:
    context = admin.site.each_context(request) | {"title": _("Set your password")}
    if person := _invited(uidb64, token):
        form = PasswordForm(person, request.POST if request.method == "POST" else None)
        if not form.is_valid():
            return render(request, "console/set_password.html", context | {"form": form, "person": person})
        if _replace_password(person, form.cleaned_data["new_password1"]):
            messages.success(request, _("Your password is set. Log in as %(name)s.") % {"name": person})
            # This is how someone gets in while others keep guessing at their name.
            return remember_browser(redirect("admin:login"), person)
    return render(request, "console/set_password.html", context, status=410)


def _invited(uidb64: str, token: str) -> Person | None:
    try:
        person = Person.objects.filter(pk=int(urlsafe_base64_decode(uidb64)), is_active=True).first()
    except ValueError:
        return None
    return person if link_tokens.check_token(person, token) else None


def _replace_password(person: Person, password: str) -> bool:
    """Set the password, unless it has changed since the link was made. Returns whether it was set."""
    hashed = make_password(password)  # Slow on purpose, so done before taking the write lock.
    with transaction.atomic():
        replaced = Person.objects.filter(pk=person.pk, password=person.password).update(password=hashed)
        if replaced:
            person.password = hashed
            record_change(person.username, f"person {person.username}", {}, {"password": "set from a link"})
    return bool(replaced)
