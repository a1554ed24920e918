"""The login pages. A password and single sign-on both end in `admit`, so neither skips the two-step code."""

import time
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, auth, messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminTextInputWidget

from reach_site.accounts.guesses import GuessForm, code_allowances, record_failure, remember_browser
from reach_site.console.passwords import LoginForm
from registry.accounts import totp
from registry.accounts.sessions import login_stamp
from registry.models import Person

WRONG_CODE = _("That code is wrong, or has been used. Wait for the next one, and check your phone's clock.")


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
    return form.with_status(
        page(request, "admin/login.html", title=_("Log in"), form=form, next=destination(request), **context)
    )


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
    return form.with_status(page(request, "accounts/code.html", title=_("Two-step login"), form=form, person=person))


def admit(request: HttpRequest, person: Person, next_url: str) -> HttpResponse:
    """Log in someone whose password or provider has identified them, or send them on to enter their code."""
    if not totp.is_on(person):
        return _log_in(request, person, next_url)
    request.session.flush()
    until = time.time() + CODE_SECONDS
    request.session[_PENDING_LOGIN] = {
        "person": person.pk,
        "stamp": login_stamp(person),
        "until": until,
        "next": next_url,
    }
    return redirect("login-code")


def destination(request: HttpRequest) -> str:
    """Where to go afterwards: `next` if it is one of our own pages, and otherwise the home page."""
    asked = request.POST.get("next") or request.GET.get("next", "")
    is_ours = url_has_allowed_host_and_scheme(asked, request.get_host(), settings.SESSION_COOKIE_SECURE)
    return asked if is_ours else reverse("admin:index")


def page(request: HttpRequest, template: str, **context: Any) -> HttpResponse:
    """Render a template with the admin site's context."""
    return render(request, template, admin.site.each_context(request) | context)


def _log_in(request: HttpRequest, person: Person, next_url: str) -> HttpResponse:
    auth.login(request, person, "registry.roles.RoleBackend")
    return remember_browser(HttpResponseRedirect(next_url), person)
