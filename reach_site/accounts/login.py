"""Logging in, and setting a password.

A password and single sign-on both end in `admit`, so neither skips the two-step code.
"""

import time
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, auth, messages
from django.contrib.auth.forms import SetPasswordForm
from django.contrib.auth.hashers import make_password
from django.contrib.auth.views import PasswordChangeView
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import reverse, reverse_lazy
from django.utils.http import url_has_allowed_host_and_scheme, urlsafe_base64_decode
from django.utils.translation import gettext_lazy as _
from django.views.decorators.cache import never_cache
from unfold.forms import AdminOwnPasswordChangeForm, AuthenticationForm
from unfold.widgets import INPUT_CLASSES, UnfoldAdminTextInputWidget

from audit.history.entries import record_change
from reach_base.pages.views import render_page
from reach_site.accounts.guesses import (
    GuessForm,
    code_allowances,
    login_allowances,
    own_password_allowances,
    record_failure,
    remember_browser,
)
from registry.access.people import has_admin
from registry.accounts import totp
from registry.accounts.sessions import link_tokens, login_stamp
from registry.models import Person

WRONG_CODE = _("That code is wrong, or has been used. Wait for the next one, and check your phone's clock.")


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


def code_field(help_text: Any, **attributes: Any) -> forms.CharField:
    widget = UnfoldAdminTextInputWidget({"autocomplete": "one-time-code", "spellcheck": "false", **attributes})
    return forms.CharField(label=_("Code"), help_text=help_text, max_length=40, widget=widget)


class PersonForm(GuessForm):
    """A form that checks the password or code of a person who is already known."""

    def __init__(self, request: HttpRequest, person: Person) -> None:
        super().__init__(request.POST if request.method == "POST" else None)
        self.request, self.person = request, person


class CodeForm(PersonForm):
    """Asks for a two-step code. Validating the form uses the code up."""

    code = code_field(_("The six digits in your authenticator app, or a recovery code."), autofocus=True)

    def clean_code(self) -> None:
        with self.guess(self.person.username, code_allowances(self.person)):
            if not totp.use_code(self.person, self.cleaned_data["code"]):
                record_failure(self.request, self.person.username)
                raise forms.ValidationError(WRONG_CODE)


# Long enough to find a phone or the recovery codes.
CODE_SECONDS = 600
_PENDING_LOGIN = "awaiting_code"


def login_page(request: HttpRequest) -> HttpResponse:
    posted = request.method == "POST"
    if not posted and admin.site.has_permission(request):
        return HttpResponseRedirect(destination(request))
    data = request.POST if posted and settings.REACH_PASSWORD_LOGIN else None
    form = LoginForm(request=request, data=data)  # type: ignore[call-arg]
    if form.is_valid():
        return admit(request, form.get_user(), destination(request))
    context = {"sso": bool(settings.REACH_OIDC), "passwords": settings.REACH_PASSWORD_LOGIN}
    page = render_page(request, "admin/login.html", _("Log in"), form=form, next=destination(request), **context)
    return form.with_status(page)


def code_page(request: HttpRequest) -> HttpResponse:
    """The second step, for someone whom `admit` has sent here."""
    pending = request.session.get(_PENDING_LOGIN, {})
    person = Person.objects.filter(pk=pending.get("person"), is_active=True).first()
    if not person or pending["until"] < time.time() or pending["stamp"] != login_stamp(person):
        messages.error(request, _("That login has expired. Please start again."))
        return redirect(reverse("admin:login", query={"next": pending["next"]} if pending else None))
    form = CodeForm(request, person)
    if form.is_valid():
        del request.session[_PENDING_LOGIN]
        return _log_in(request, person, pending["next"])
    return form.with_status(render_page(request, "accounts/code.html", _("Two-step login"), form=form, person=person))


def admit(request: HttpRequest, person: Person, next_url: str) -> HttpResponse:
    """Log in someone whose password or provider has identified them, or send them on to enter their code."""
    if not totp.is_on(person):
        return _log_in(request, person, next_url)
    request.session.flush()
    pending = {"person": person.pk, "stamp": login_stamp(person), "until": time.time() + CODE_SECONDS, "next": next_url}
    request.session[_PENDING_LOGIN] = pending
    return redirect("login-code")


def destination(request: HttpRequest) -> str:
    """Where to go afterwards: `next` if it is one of our own pages, and otherwise the home page."""
    asked = request.POST.get("next") or request.GET.get("next", "")
    is_ours = url_has_allowed_host_and_scheme(asked, request.get_host(), settings.SESSION_COOKIE_SECURE)
    return asked if is_ours else reverse("admin:index")


def _log_in(request: HttpRequest, person: Person, next_url: str) -> HttpResponse:
    auth.login(request, person, "registry.roles.RoleBackend")
    return remember_browser(HttpResponseRedirect(next_url), person)
