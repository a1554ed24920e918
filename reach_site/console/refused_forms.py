"""Keeps the browser on its page when a form cannot be handled, so that nothing typed is lost or has to be stored.

A browser does not leave its page for a 204. `forms.js` sets a cookie as it submits, and we append the reason to that
cookie for the script to show. A client without the script gets the ordinary redirect or error page.
"""

from http import HTTPStatus

from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseForbidden, JsonResponse
from django.middleware.csrf import get_token
from django.template.loader import render_to_string

from reach_site.console.guards import View

COOKIE = "reach_form"
# A tab in the background may run its timers only once a minute.
COOKIE_SECONDS = 300
# Each is the id of a notice in console/refused_forms.html.
_REASONS: dict[int, str] = {
    HTTPStatus.FORBIDDEN: "form-forbidden",
    HTTPStatus.NOT_FOUND: "form-gone",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "form-too-large",
    HTTPStatus.INTERNAL_SERVER_ERROR: "form-failed",
}


class _ExpiredForm(HttpResponseForbidden):
    pass


def keep_refused_forms(get_response: View) -> View:
    """Middleware."""

    def respond(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        return (request.method == "POST" and stay_on_page(request, response)) or response

    return respond


def stay_on_page(request: HttpRequest, response: HttpResponseBase) -> HttpResponse | None:
    """What to send instead of `response`, if that would take a browser away from a form that was not handled."""
    attempt = request.COOKIES.get(COOKIE, "")
    if not (attempt.isascii() and attempt.isdigit() and "text/html" in request.headers.get("Accept", "")):
        return None
    if not (reason := _reason(request, response)):
        response.delete_cookie(COOKIE)
        return None
    staying = HttpResponse(status=HTTPStatus.NO_CONTENT)
    staying.set_cookie(COOKIE, f"{attempt}.{reason}", COOKIE_SECONDS, samesite="Strict")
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
    """A current CSRF token, which only our own pages can read."""
    return JsonResponse({"token": get_token(request)})


def _reason(request: HttpRequest, response: HttpResponseBase) -> str | None:
    if isinstance(response, _ExpiredForm):
        return "form-expired"
    return "logged-out" if needs_login(request, response) else _REASONS.get(response.status_code)
