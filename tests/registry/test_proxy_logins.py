"""An outbound proxy that asks for a login: a service's, a channel's and that of an agent's callbacks."""

import base64
from contextlib import suppress

import pytest

from reach_base.deadline import Deadline
from reach_base.messages import posting
from reach_base.problems import InvalidInput
from registry import callbacks, channels
from registry.importers import preview
from registry.manifests.files import export_manifest
from registry.models import Callbacks
from tests.support.cast import HOST, ORDER, configure, http_service, shop_key
from tests.support.contract_calls import everything_stored
from tests.support.descriptions import openapi
from tests.support.http_service import Answer, run_http_service
from tests.support.receivers import SECRET

PASSWORD = "pr0xy:pä55 word"
TOKEN = base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
LOGIN = {"name": "way-out", "service": "shop", "type": "proxy", "secret": PASSWORD, "config": {"username": "ann"}}
NOWHERE = "http://127.0.0.1:9"


@pytest.fixture
def proxy():
    """Answers for whatever it is asked to forward, if the login is right."""

    def answer(request):
        if request.headers["Proxy-Authorization"] != f"Basic {TOKEN}":
            return Answer(status=407)
        return Answer(json=openapi({}) | {"access_token": "t-12345678", "seen": request.headers["Proxy-Authorization"]})

    with run_http_service() as running:
        running.on("*", "*", answer)
        yield running


def behind(proxy, *credentials):
    service = http_service("shop", NOWHERE, config={"base_url": NOWHERE, "proxy": proxy.url})
    return configure(services=[service], credentials=list(credentials))


def test_calls_tokens_and_imports_log_in_and_the_password_is_shown_nowhere(support, shop, proxy):
    oauth = shop_key(type="oauth2", config={"token_url": f"{NOWHERE}/token", "client_id": "reach"})
    saved = behind(proxy, oauth, LOGIN)

    reply = support.call("query_order", ORDER)
    with suppress(InvalidInput):
        preview(HOST, f"{NOWHERE}/api.json", "shop")

    assert reply["result"]["seen"] == "Basic [redacted]"
    logins = [(each.path, each.headers["Proxy-Authorization"]) for each in proxy.requests]
    assert logins == [(path, f"Basic {TOKEN}") for path in ("/token", "/orders/A1", "/api.json")]
    assert proxy.requests[1].headers["Authorization"] == "Bearer t-12345678"
    assert "pr0xy" not in f"{saved}{export_manifest()}{everything_stored()}{reply.text}"


def test_a_wrong_login_is_said_to_be_the_proxys_and_a_new_one_is_used_at_once(support, shop, proxy):
    behind(proxy, shop_key(), LOGIN | {"secret": "wrong password"})

    error = support.call("query_order", ORDER)["error"]
    configure(credentials=[LOGIN])

    assert (error["code"], error["side_effect"]) == ("service_unreachable", "none") and "login" in error["message"]
    assert support.call("query_order", ORDER)["status"] == "success"


def test_the_password_does_not_follow_the_service_to_another_proxy(support, shop, proxy):
    behind(proxy, shop_key(), LOGIN)

    with run_http_service() as other:
        behind(other, shop_key())
        reply = support.call("query_order", ORDER)

    assert "has moved" in reply["error"]["message"] and other.requests == []


@pytest.mark.parametrize(
    ("credentials", "said"),
    [
        ([LOGIN | {"config": {"username": "a:b"}}], "must not contain a colon"),
        ([LOGIN | {"secret": "a\tb"}], "control characters"),
        ([LOGIN, LOGIN | {"name": "second"}], "already has the proxy's credential"),
    ],
)
def test_a_login_that_cannot_work_is_refused(shop, proxy, credentials, said):
    with pytest.raises(InvalidInput, match=said):
        behind(proxy, *credentials)


def test_a_login_needs_a_proxy_and_is_no_part_of_its_address(shop):
    with pytest.raises(InvalidInput, match="is for a service that has a proxy"):
        configure(credentials=[LOGIN])
    with pytest.raises(InvalidInput, match="give the proxy's login separately") as refused:
        configure(services=[http_service("shop", "", config={"base_url": NOWHERE, "proxy": "http://ann:pw@proxy:1"})])
    assert "pw" not in str(refused.value)


def channel(proxy, **fields):
    entry = {"name": "hook", "type": "slack", "url": f"{NOWHERE}/hook", "proxy": proxy, "proxy_username": "ann"}
    configure(channels=[entry | {f"proxy_{name}": value for name, value in fields.items()}])
    return channels.directory("hook")[1]


def callback(proxy, **fields):
    entry = {
        "name": "support",
        "callback_urls": [f"{NOWHERE}/hook"],
        "callback_secret": SECRET,
        "callback_proxy": proxy,
    }
    configure(
        agents=[entry | {f"callback_proxy_{name}": value for name, value in (fields | {"username": "ann"}).items()}]
    )
    return callbacks._target(Callbacks.objects.get(), f"{NOWHERE}/hook")


@pytest.mark.parametrize("save", [channel, callback])
def test_notices_and_callbacks_log_in_with_a_password_that_is_kept_for_that_proxy_only(store, proxy, monkeypatch, save):
    with pytest.raises(InvalidInput, match="proxy_password: is required"):
        save(proxy.url)
    monkeypatch.setenv("PROXY_PASSWORD", PASSWORD)
    save(proxy.url, password_env="PROXY_PASSWORD")
    assert not configure(**export_manifest()).changes

    assert posting.post(save(proxy.url), b"{}", Deadline.after(20)).status == 200
    assert "pr0xy" not in f"{export_manifest()}{everything_stored()}"
    with pytest.raises(InvalidInput, match="must be entered again for another proxy"):
        save(NOWHERE)
