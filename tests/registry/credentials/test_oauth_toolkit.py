"""Both grants against django-oauth-toolkit."""

import httpx
import pytest

from tests.support import cast, oauth_toolkit
from tests.support.sites import run_site


@pytest.fixture(scope="module")
def toolkit(tmp_path_factory):
    with run_site(oauth_toolkit, tmp_path_factory.mktemp("toolkit")) as url:
        yield url


def use(url, config, **secrets):
    config = {"token_url": f"{url}/o/token/", "scope": "read"} | config
    credential = {"name": "shop-key", "service": "shop", "type": "oauth2", "config": config}
    cast.configure(services=[cast.http_service("shop", url)], credentials=[credential | secrets])


@pytest.mark.parametrize(
    "config",
    [
        {"client_id": "machine"},
        {"client_id": "machine", "client_auth": "client_secret_post"},
        {"client_id": "confidential", "grant_type": "refresh_token"},
        {"client_id": "public", "grant_type": "refresh_token", "client_auth": "none"},
    ],
)
def test_tokens_are_fetched_kept_and_renewed(support, toolkit, config):
    client = config["client_id"]
    secrets = {} if client == "public" else {"secret": oauth_toolkit.SECRET}
    if "grant_type" in config:
        secrets["refresh_token"] = f"{oauth_toolkit.FIRST_REFRESH_TOKEN}-{client}"
    used = set()
    for _ in range(3):
        use(toolkit, config, **secrets)
        first, second = (support.call("query_order", cast.ORDER) for _ in range(2))
        assert first["status"] == "success", first
        assert first["result"] == second["result"] and first["result"]["client"] == client
        used.add(first["result"]["token_number"])
        httpx.get(f"{toolkit}/expire", trust_env=False).raise_for_status()
    assert len(used) == 3


@pytest.mark.parametrize(
    ("secret", "code", "said"),
    [("wrong-secret", "token_unavailable", "invalid_client"), (oauth_toolkit.SECRET, "grant_revoked", "invalid_grant")],
)
def test_a_refusal_says_what_the_server_said(support, toolkit, secret, code, said):
    use(toolkit, {"client_id": "confidential", "grant_type": "refresh_token"}, secret=secret, refresh_token="made-up")
    error = support.call("query_order", cast.ORDER)["error"]
    assert (error["code"], error["retryable"]) == (code, False) and said in error["message"]
