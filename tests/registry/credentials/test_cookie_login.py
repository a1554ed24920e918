"""Logging in by form to a real Django site."""

import httpx
import pytest

from reach_base.problems import InvalidInput
from reach_base.redaction.secrets import MASK
from tests.support import cast, django_site
from tests.support.sites import run_site

LOGIN = "/accounts/login/"


@pytest.fixture(scope="module")
def running_site(tmp_path_factory):
    with run_site(django_site, tmp_path_factory.mktemp("site")) as url:
        yield url


@pytest.fixture
def site(running_site, support):
    end_sessions(running_site)
    return running_site


def end_sessions(url):
    return httpx.get(f"{url}/reset", trust_env=False).json()


def use(url, secret=django_site.PASSWORD, **changes):
    config = {"login_url": url + LOGIN, "check_url": f"{url}/me", "username": "clerk"} | changes
    routes = {
        "notes": {"path": "/notes", "reply": "text"},
        "add_note": {"path": "/notes", "method": "POST"},
        "leave": {"path": "/leave", "method": "POST"},
        "echo": {"path": "/echo"},
        "strict": {"path": "/strict"},
    }
    schema = {"type": "object", "additionalProperties": True}
    cast.configure(
        services=[cast.http_service("shop", f"{url}/api")],
        credentials=[cast.shop_key(type="cookie", config=config, secret=secret)],
        capabilities=[
            {"name": name, "input_schema": schema, "retries": 0, "endpoint_config": {"service": "shop", **route}}
            for name, route in routes.items()
        ],
    )


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"], ids=["token in a cookie", "token in the page"])
def test_one_login_serves_reads_and_writes(support, site, host):
    use(site.replace("127.0.0.1", host))

    assert support.call("add_note", {"text": "Zoë"})["result"] == {"user": "clerk", "notes": ["Zoë"]}
    assert '"user": "clerk"' in support.call("notes")["result"]
    assert end_sessions(site)["posts"] == [LOGIN, "/api/notes"]


@pytest.mark.parametrize(
    ("read", "result"), [("notes", '{"user": "clerk", "notes": []}'), ("strict", {"allowed": True})]
)
def test_a_read_that_is_turned_away_logs_in_again(support, site, read, result):
    use(site)
    support.call(read)
    end_sessions(site)

    assert support.call(read)["result"] == result
    assert end_sessions(site)["posts"] == [LOGIN]


def test_a_write_is_not_sent_with_a_lapsed_session(support, site):
    use(site)
    support.call("notes")
    end_sessions(site)

    assert support.call("add_note", {"text": "once"})["status"] == "success"
    assert end_sessions(site) == {"posts": [LOGIN, "/api/notes"], "notes": ["once"]}


def test_a_write_that_ends_at_the_login_page_is_not_sent_again(support, site):
    use(site)

    assert support.call("leave").outcome == (200, "unknown", "redirect_not_followed")
    assert end_sessions(site)["notes"] == ["left"]


def test_a_403_within_a_good_session_is_a_refusal(support, site):
    use(site)

    assert support.call("strict", {"forbidden": 1}).outcome == (200, "failed", "service_refused")
    assert end_sessions(site)["posts"] == [LOGIN]


def test_the_session_and_its_token_are_masked_and_a_preference_is_not(support, site):
    use(site)

    cookies = {"csrftoken": MASK, "sessionid": MASK, "language": "en"}
    assert support.call("echo")["result"] == {"cookies": cookies, "csrf": MASK}


@pytest.mark.parametrize(
    ("secret", "check", "said", "posts"),
    [
        ("not-the-password", "/me", "did not accept the user name and password", [LOGIN]),
        (django_site.PASSWORD, LOGIN, "check_url must turn away", []),
    ],
)
def test_a_failed_login_sends_no_call(support, site, secret, check, said, posts):
    use(site, secret, check_url=site + check)

    error = support.call("add_note", {"text": "never"})["error"]

    assert (error["code"], error["retryable"], error["side_effect"]) == ("token_unavailable", False, "none")
    assert said in error["message"]
    assert end_sessions(site)["posts"] == posts


@pytest.mark.parametrize("name", ["login_url", "form_url", "check_url"])
def test_every_page_of_the_login_is_at_the_service(store, name):
    with pytest.raises(InvalidInput, match=f"config.{name}: must be at http://127.0.0.1:9,"):
        use("http://127.0.0.1:9", **{name: "http://127.0.0.1:10/login"})
