"""Keeps the browser on its page when a form cannot be handled, so that nothing typed is lost or has to be stored.

A browser does not leave its page for a 204. `forms.js` sets a cookie as it submits, and we answer with the reason in
another, for the script to show. A client without the script gets the ordinary redirect or error page.
"""

import re
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import quote, urlsplit

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseForbidden, JsonResponse
from django.middleware.csrf import get_token
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.text import Truncator

# Two, so that the answer to one click cannot overwrite what the next click sends.
ATTEMPT_COOKIE, REASON_COOKIE = "reach_form", "reach_form_refused"
# A tab in the background may run its timers only once a minute.
COOKIE_SECONDS = 300
# Set in `request.META` once it is known that the form's view committed no change.
CHANGED_NOTHING = "reach.changed_nothing"
# A cookie holds 4 KB, and one character may take 12 bytes of it.
MESSAGE_LENGTH = 300
# The script's number for this press of the button, and whether the person has filled anything in.
_ATTEMPT = re.compile(r"[0-9]{1,10}(-filled)?")
# Each is the id of a notice in console/refused_forms.html.
_REASONS: dict[int, str] = {
    HTTPStatus.FORBIDDEN: "form-forbidden",
    HTTPStatus.NOT_FOUND: "form-gone",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "form-too-large",
    HTTPStatus.INTERNAL_SERVER_ERROR: "form-failed",
}
View = Callable[[HttpRequest], HttpResponse]


class _ExpiredForm(HttpResponseForbidden):
    pass


def keep_refused_forms(get_response: View) -> View:
    """Middleware that applies `stay_on_page` to every POST."""

    def respond(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        return (request.method == "POST" and stay_on_page(request, response)) or response

    return respond


def stay_on_page(request: HttpRequest, response: HttpResponseBase) -> HttpResponse | None:
    """Return a 204 to send instead of `response`, if that would leave a form that was not handled."""
    attempt = request.COOKIES.get(ATTEMPT_COOKIE, "")
    if not (_ATTEMPT.fullmatch(attempt) and "text/html" in request.headers.get("Accept", "")):
        return None
    if not (reason := _reason(request, response) or (attempt.endswith("-filled") and _error(request, response))):
        return None
    staying = HttpResponse(status=HTTPStatus.NO_CONTENT)
    staying.set_cookie(REASON_COOKIE, f"{attempt}.{reason}", COOKIE_SECONDS, samesite="Strict")
    return staying


def needs_login(request: HttpRequest, response: HttpResponseBase) -> bool:
    """Whether the request was sent away to log in, or to set up the two-step login that is required."""
    if "Location" not in response:
        return False
    pages = (settings.LOGIN_URL, "two-step")
    return any(response["Location"] == redirect_to_login(request.get_full_path(), page).url for page in pages)


def form_expired(request: HttpRequest, reason: str = "") -> HttpResponse:
    """The CSRF failure view. Most often the person has logged in again, in another tab, since opening the form."""
    return _ExpiredForm(render_to_string("403_csrf.html"))


def form_token(request: HttpRequest) -> HttpResponse:
    """Return a current CSRF token, which only our own pages can read."""
    return JsonResponse({"token": get_token(request)})


def _reason(request: HttpRequest, response: HttpResponseBase) -> str | None:
    if isinstance(response, _ExpiredForm):
        return "form-expired"
    return "logged-out" if needs_login(request, response) else _REASONS.get(response.status_code)


def _error(request: HttpRequest, response: HttpResponseBase) -> str | None:
    """Return the error of a view that redirects to its own page, since following that would empty the form."""
    if not (request.META.get(CHANGED_NOTHING) and urlsplit(response.get("Location", "")).path == request.path):
        return None
    text = " ".join(str(each) for each in messages.get_messages(request) if each.level == messages.ERROR)
    return text and f"form-error:{quote(Truncator(text).chars(MESSAGE_LENGTH), safe='')}"


def refuse_nul(get_response: View) -> View:
    """Middleware that answers 400 to a NUL in the address, since PostgreSQL cannot even compare such text."""

    def respond(request: HttpRequest) -> HttpResponse:
        if "\x00" in request.path or any("\x00" in name + "".join(values) for name, values in request.GET.lists()):
            return render(request, "400.html", status=400)
        return get_response(request)

    return respond
