"""The OpenID Connect exchange, by allauth: the redirect to the identity provider, and its callback."""

import logging
import secrets
from functools import cached_property
from typing import Any, cast

from allauth.socialaccount.models import SocialApp
from allauth.socialaccount.providers.oauth2.client import OAuth2Error
from allauth.socialaccount.providers.openid_connect.provider import OpenIDConnectProvider
from allauth.socialaccount.providers.openid_connect.views import OpenIDConnectOAuth2Adapter
from django.conf import settings
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import path, reverse
from django.utils.translation import gettext as _
from requests import RequestException

from reach_base.store.statements import release_connection
from reach_site.accounts.guesses import record_failure
from reach_site.accounts.login import admit, destination
from reach_site.accounts.settings import Oidc, is_private_channel
from reach_site.accounts.sso.people import Refused, person_for

_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "userinfo_endpoint")

logger = logging.getLogger(__name__)

# These pages exist only when it is set.
_OIDC = cast(Oidc, settings.REACH_OIDC)
# allauth reads the provider's documents without checking their shape.
_ERRORS = (RequestException, OAuth2Error, KeyError, TypeError, ValueError, AttributeError)


class _Adapter(OpenIDConnectOAuth2Adapter):
    def __init__(self, provider: "Provider") -> None:
        super().__init__(provider.request, provider.sub_id)
        self._provider = provider

    def get_provider(self) -> "Provider":
        return self._provider

    def get_callback_url(self, request: HttpRequest, app: SocialApp) -> str:
        return request.build_absolute_uri(settings.REACH_PUBLIC_URL + reverse("sso-callback"))

    @cached_property
    def openid_config(self) -> dict[str, Any]:
        release_connection()
        config = super().openid_config
        # allauth checks tokens against whichever issuer this document names.
        if config["issuer"].rstrip("/") != _OIDC.issuer.rstrip("/"):
            raise OAuth2Error(f"the provider calls itself {config['issuer']}, which is not REACH_OIDC_ISSUER")
        if not all(is_private_channel(config[name]) for name in _ENDPOINTS if name in config):
            raise OAuth2Error("the provider names an endpoint that is not https")
        return config


class Provider(OpenIDConnectProvider):
    def __init__(self, request: HttpRequest) -> None:
        options = {"server_url": _OIDC.issuer.rstrip("/"), "scope": _OIDC.scopes, "oauth_pkce_enabled": True}
        app = SocialApp(provider=self.id, client_id=_OIDC.client_id, secret=_OIDC.client_secret, settings=options)
        super().__init__(request, app)

    def get_oauth2_adapter(self, request: HttpRequest) -> _Adapter:
        return _Adapter(self)

    def start_login(self, next_url: str) -> HttpResponse:
        """Redirect the browser to the provider."""
        nonce = secrets.token_urlsafe()
        return self.redirect(self.request, "login", next_url, data=nonce, auth_params={"nonce": nonce})

    def claims(self, state: dict[str, Any]) -> dict[str, Any]:
        """Exchange the code in the request for claims. `state` is what `start_login` left in the session."""
        request, adapter = self.request, self.get_oauth2_adapter(self.request)
        self.app.settings["fetch_userinfo"] = "userinfo_endpoint" in adapter.openid_config
        client = adapter.get_client(request, self.app)
        reply = adapter.get_access_token_data(request, self.app, client, state["pkce_code_verifier"])
        data = adapter.complete_login(request, self.app, adapter.parse_token(reply), response=reply).account.extra_data
        id_token, userinfo = data.get("id_token", {}), data.get("userinfo", {})
        if id_token.get("nonce") != state["data"]:
            raise OAuth2Error("the provider sent no ID token for this login")
        if not id_token.get("sub") or userinfo.get("sub", id_token["sub"]) != id_token["sub"]:
            raise OAuth2Error("the ID token and the user info are about different subjects")
        # Providers differ in which of the two carries the groups.
        return userinfo | id_token


# A link, not a form: `form-action` would stop the redirect, and starting a login changes nothing.
def start(request: HttpRequest) -> HttpResponse:
    next_url = destination(request)
    try:
        return Provider(request).start_login(next_url)
    except _ERRORS as error:
        return _back_to_login(request, _explain(error), next_url)


def callback(request: HttpRequest) -> HttpResponse:
    provider = Provider(request)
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
        return admit(request, person_for(_OIDC, claims), state["next"])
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
