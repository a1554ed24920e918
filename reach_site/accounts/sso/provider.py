"""The OpenID Connect exchange with the identity provider, by allauth. It ends in verified claims."""

import secrets
from functools import cached_property
from typing import Any

from allauth.socialaccount.models import SocialApp
from allauth.socialaccount.providers.oauth2.client import OAuth2Error
from allauth.socialaccount.providers.openid_connect.provider import OpenIDConnectProvider
from allauth.socialaccount.providers.openid_connect.views import OpenIDConnectOAuth2Adapter
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from reach_base.store.statements import release_connection
from reach_site.accounts.settings import Oidc, is_private_channel

Claims = dict[str, Any]
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "userinfo_endpoint")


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
        if config["issuer"].rstrip("/") != self._provider.oidc.issuer.rstrip("/"):
            raise OAuth2Error(f"the provider calls itself {config['issuer']}, which is not REACH_OIDC_ISSUER")
        if not all(is_private_channel(config[name]) for name in _ENDPOINTS if name in config):
            raise OAuth2Error("the provider names an endpoint that is not https")
        return config


class Provider(OpenIDConnectProvider):
    def __init__(self, request: HttpRequest, oidc: Oidc) -> None:
        options = {"server_url": oidc.issuer.rstrip("/"), "scope": oidc.scopes, "oauth_pkce_enabled": True}
        app = SocialApp(provider=self.id, client_id=oidc.client_id, secret=oidc.client_secret, settings=options)
        super().__init__(request, app)
        self.oidc = oidc

    def get_oauth2_adapter(self, request: HttpRequest) -> _Adapter:
        return _Adapter(self)

    def start_login(self, next_url: str) -> HttpResponse:
        """Redirect the browser to the provider."""
        nonce = secrets.token_urlsafe()
        return self.redirect(self.request, "login", next_url, data=nonce, auth_params={"nonce": nonce})

    def claims(self, state: dict[str, Any]) -> Claims:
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
