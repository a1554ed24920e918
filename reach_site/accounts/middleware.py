"""Middleware for every page: security headers, refusing a bad address, ending a stale login, and the time zone."""

from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone
from django.utils.deprecation import MiddlewareMixin

from reach_base.times import zone_names
from reach_site.console.submissions import View
from registry.access.people import uses_sso
from registry.accounts import sessions, totp
from registry.models import Person

_OPEN_BEFORE_SETUP = ("two-step", "admin:logout", "form-token")
# Set by time_zone.js on every page, the login page included, so that the first page after a login is already right.
BROWSER_COOKIE = "reach_time_zone"


class PageHeaders(MiddlewareMixin):
    """Adds the Content-Security-Policy and the other security headers."""

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        # Static files keep their own Cache-Control.
        for name, value in settings.REACH_PAGE_HEADERS.items():
            response.headers.setdefault(name, value)
        return response


class RefuseNul(MiddlewareMixin):
    """Answers 400 to a NUL in the address, since PostgreSQL cannot even compare such text."""

    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        texts = [request.path, *(name + "".join(values) for name, values in request.GET.lists())]
        return render(request, "400.html", status=400) if any("\x00" in text for text in texts) else None


class CheckLogin(MiddlewareMixin):
    """Drops a login that has been ended, and keeps someone who must set up two-step login on that page."""

    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        sessions.use_current_signing_key()
        person = request.user
        if not isinstance(person, Person):
            return None
        must_set_up = settings.REACH_REQUIRE_TOTP and not totp.is_on(person)
        if not sessions.is_current(request, person) or not (settings.REACH_PASSWORD_LOGIN or uses_sso(person)):
            request.session.flush()
            request.user = AnonymousUser()
        elif must_set_up and request.path not in map(reverse, _OPEN_BEFORE_SETUP):
            return redirect_to_login(request.get_full_path(), "two-step")
        return None


def use_time_zone(get_response: View) -> View:
    """Makes the person's zone Django's current one for this request. At first it is taken from their browser.

    The API, commands and background work never activate a zone, so they use UTC.
    """

    def respond(request: HttpRequest) -> HttpResponse:
        person = request.user
        if not isinstance(person, Person):
            return get_response(request)
        # Not on a POST, which would then count as a form that changed something.
        if not person.time_zone and request.method == "GET" and (name := browser_zone(request)):
            Person.objects.filter(pk=person.pk, time_zone="").update(time_zone=name)
            person.time_zone = name
        with timezone.override(person.time_zone if person.time_zone in zone_names() else settings.TIME_ZONE):
            return get_response(request)

    return respond


def browser_zone(request: HttpRequest) -> str:
    name = request.COOKIES.get(BROWSER_COOKIE, "")
    return name if name in zone_names() else ""
