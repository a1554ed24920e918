"""What `reach doctor` says of a service's login, and what it sends to find out."""

import pytest

from reach_site.management.commands.doctor import findings
from tests.support import cast
from tests.support.api import Api
from tests.support.http_service import Answer, run_http_service


@pytest.fixture
def shop(store):
    with run_http_service() as service:
        cast.configure(**cast.shop_manifest(service.url))
        yield service


def read(path, **changes):
    return {"name": f"get{path.replace('/', '_')}", "endpoint_config": {"service": "shop", "path": path}} | changes


def guarded(status, secret=cast.SHOP_SECRET):
    return lambda request: Answer(json={}, status=200 if request.headers["X-API-Key"] == secret else status)


def verdict():
    (line,) = (f"{verdict} {text}" for verdict, text in findings() if text.startswith("Service shop"))
    return line


@pytest.mark.parametrize("status", [401, 403])
def test_a_login_is_tried_where_the_service_asks_for_one(shop, status):
    cast.configure(capabilities=[read("/about"), read("/orders")])
    shop.on("GET", "/orders", guarded(status))
    assert verdict() == "ok Service shop answers. It accepts the login."

    shop.on("GET", "/orders", guarded(status, "another"))
    assert verdict().startswith("PROBLEM Service shop refuses the login of shop-key: ")


def test_a_login_that_lacks_one_right_is_accepted(shop):
    cast.configure(capabilities=[read("/admin"), read("/orders")])
    shop.on("GET", "/admin", Answer(status=403))
    shop.on("GET", "/orders", guarded(403))
    assert verdict() == "ok Service shop answers. It accepts the login."


def test_a_login_that_is_known_and_may_not_read_there_is_accepted(shop):
    cast.configure(capabilities=[read("/user")])
    shop.on("GET", "/user", lambda request: Answer(status=403 if request.headers["X-API-Key"] else 401))
    assert verdict() == "ok Service shop answers. It accepts the login."


def test_only_harmless_reads_are_sent(shop):
    unfit = [read("/user/logout"), read("/ping", action="write"), read("/pay", requires_approval=True)]
    unfit += [read("/new", state="draft"), read("/old", state="disabled")]
    cast.configure(capabilities=[*unfit, read("/me", state="draft")])

    assert verdict() == "ok Service shop answers. No read without parameters could test the login."
    assert [request.path for request in shop.requests] == ["/", "/me"]


def test_a_read_is_not_sent_without_what_its_calls_carry(shop):
    rehearsed = read("/tidy", input_schema={"type": "object", "properties": {"dry_run": {"default": True}}})
    headed = read("/queue")
    headed["endpoint_config"]["headers"] = {"X-Peek-Only": "true"}
    cast.configure(capabilities=[rehearsed, headed, read("/credit_score", cost=2), read("/about")])

    verdict()
    assert [request.path for request in shop.requests] == ["/", "/about"]


def test_a_draft_is_read_only_if_its_whole_path_asks_who_is_logged_in(shop):
    paths = ["/close/account", "/unsubscribe/me", "/v1/deactivate/user", "/api/v2/users/me"]
    cast.configure(capabilities=[read(path, state="draft") for path in paths])

    verdict()
    assert [request.path for request in shop.requests] == ["/", "/api/v2/users/me"]


def test_a_refused_call_is_reported_until_the_secret_is_replaced(gateway, shop):
    shop.on("GET", "/orders/*", Answer(status=401))
    Api(gateway.url, cast.agent_key("support")).call("query_order", {"order_id": "A1"})
    assert verdict() == "PROBLEM Service shop refused the login of shop-key in its last call."

    cast.configure(credentials=[cast.shop_key(secret="a-newer-secret")])
    assert verdict().startswith("ok ")
