from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from reach_site.console.guards import View
from registry.access.people import uses_sso
from registry.accounts import sessions, totp
from registry.models import Person

_OPEN_BEFORE_SETUP = ("two-step", "admin:logout", "form-token")


def page_headers(get_response: View) -> View:
    def respond(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        # Static files keep their own Cache-Control.
        for name, value in settings.REACH_PAGE_HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    return respond


def check_login(get_response: View) -> View:
    """Drops a login that has been ended, and keeps someone who must set up two-step login on that page."""

    def respond(request: HttpRequest) -> HttpResponse:
        sessions.use_current_signing_key()
        person = request.user
        if not isinstance(person, Person):
            return get_response(request)
        if not sessions.is_current(request, person) or not (settings.REACH_PASSWORD_LOGIN or uses_sso(person)):
            request.session.flush()
            request.user = AnonymousUser()
        elif must_set_up_totp(person) and request.path not in map(reverse, _OPEN_BEFORE_SETUP):
            return redirect_to_login(request.get_full_path(), "two-step")
        return get_response(request)

    return respond


def must_set_up_totp(person: Person) -> bool:
    return settings.REACH_REQUIRE_TOTP and not totp.is_on(person)
