"""The requests of OAuth 2's client-credentials and refresh grants. Authlib writes them; it sends nothing."""

from contextlib import suppress

from authlib.common.urls import add_params_to_qs
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.client import DEFAULT_HEADERS
from authlib.oauth2.rfc6749.parameters import prepare_token_request

from registry.adapters.base import Login
from registry.adapters.http.credential_schemas import with_defaults
from registry.adapters.http.values import scalar_text

OWN_PARAMETERS = ("grant_type", "scope", "client_id", "client_secret", "refresh_token")


def token_request(login: Login) -> tuple[dict[str, str], bytes]:
    """The headers and the body."""
    config = with_defaults(login.type, login.config)
    body = prepare_token_request(config["grant_type"], scope=config.get("scope"), refresh_token=login.refresh_token)
    body = add_params_to_qs(body, [(name, scalar_text(value)) for name, value in config.get("params", {}).items()])
    method = config["client_auth"]
    client = ClientAuth(config["client_id"], login.secret, method.removesuffix("_raw"), not method.endswith("_raw"))
    _, headers, body = client.prepare("POST", config["token_url"], dict(DEFAULT_HEADERS), body)
    return dict(headers), body.encode()


def basic_token(login: Login) -> str:
    """The client's id and secret as the Authorization header spells them, if it does."""
    # A followed file may hold what no header can. It is then never sent.
    with suppress(UnicodeEncodeError):
        return token_request(login)[0].get("Authorization", "").removeprefix("Basic ") if login.secret else ""
    return ""
