"""The two views of single sign-on: the redirect to the identity provider, and its callback."""

import logging
from typing import cast

from allauth.socialaccount.providers.oauth2.client import OAuth2Error
from django.conf import settings
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import path, reverse
from django.utils.translation import gettext as _
from requests import RequestException

from reach_site.accounts.guesses import record_failure
from reach_site.accounts.login import admit, destination
from reach_site.accounts.settings import Oidc
from reach_site.accounts.sso.people import Refused, person_for
from reach_site.accounts.sso.provider import Provider

logger = logging.getLogger(__name__)

# These pages exist only when it is set.
_OIDC = cast(Oidc, settings.REACH_OIDC)
# allauth reads the provider's documents without checking their shape.
_ERRORS = (RequestException, OAuth2Error, KeyError, TypeError, ValueError, AttributeError)


# A link, not a form: `form-action` would stop the redirect, and starting a login changes nothing.
def start(request: HttpRequest) -> HttpResponse:
    next_url = destination(request)
    try:
        return Provider(request, _OIDC).start_login(next_url)
    except _ERRORS as error:
        return _back_to_login(request, _explain(error), next_url)


def callback(request: HttpRequest) -> HttpResponse:
    provider = Provider(request, _OIDC)
    if "code" not in request.GET:
        logger.warning("Single sign-on ended with %.200r.", request.GET.get("error"))
        return _back_to_login(request, _("The sign-on provider did not log you in."), destination(request))
    try:
        state = provider.unstash_redirect_state(request, request.GET.get("state", ""))
    except PermissionDenied:
        return _back_to_login(request, _("That login has expired. Please start again."), destination(request))
    try:
        claims = provider.claims(state)
    except _ERRORS as error:
        record_failure(request, "")
        return _back_to_login(request, _explain(error), state["next"])
    try:
        return admit(request, person_for(provider.oidc, claims), state["next"])
    except Refused as refusal:
        record_failure(request, refusal.username)
        return _back_to_login(request, str(refusal), state["next"])


def _explain(error: Exception) -> str:
    """Log why the exchange failed, and return what the person is told."""
    # The cause may quote the provider's reply, which may quote our request.
    cause = f"{type(error).__name__}: {error}" + (f" ({error.__cause__})" if error.__cause__ else "")
    logger.warning("Single sign-on failed. %.500r", cause.replace(_OIDC.client_secret, "***"))
    if isinstance(error, RequestException):
        return _("The sign-on provider cannot be reached. Try again shortly, or tell an admin.")
    return _("The sign-on provider's answer could not be used. An admin will find the cause in the server's log.")


def _back_to_login(request: HttpRequest, message: str, next_url: str) -> HttpResponse:
    messages.error(request, message)
    return redirect(reverse("admin:login", query={"next": next_url}))


urlpatterns = [path("", start, name="sso"), path("callback/", callback, name="sso-callback")]
