"""Runs `oidc-provider-mock`. Its last release for Python 3.11 uses names that Authlib has since changed."""

from authlib.oauth2 import OAuth2Request
from oidc_provider_mock.__main__ import run
from oidc_provider_mock._app import OpenIDCode

if __name__ == "__main__":
    OAuth2Request.redirect_uri = property(lambda request: request.payload.redirect_uri)
    OAuth2Request.data = property(lambda request: request.payload.data)
    OpenIDCode.get_client_claims = lambda self, client: {"iss": self.get_jwt_config(None)["iss"]}
    OpenIDCode.resolve_client_private_key = lambda self, client: self.get_jwt_config(None)["key"]
    run()
