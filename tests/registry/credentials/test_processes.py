"""Tokens across real processes: shared, and kept through crashes, restarts and a new master key."""

import time

import pytest

from tests.support import cast
from tests.support.api import Api
from tests.support.cast import ORDER, REFUND
from tests.support.http_service import run_http_service
from tests.support.installation import CLUSTER, Installation, master_key, new_store
from tests.support.programs import wait_until
from tests.support.token_server import TokenServer


@pytest.fixture
def outside():
    with run_http_service() as shop, run_http_service() as service:
        yield shop, TokenServer(service, shop)


def test_twelve_callers_in_two_processes_cause_one_refresh(tmp_path, outside, in_parallel):
    shop, tokens = outside
    with (
        new_store(tmp_path / "home", cluster=True) as store,
        Installation(store, tmp_path) as first,
        Installation(store, tmp_path / "home") as second,
    ):
        second.folder.mkdir(exist_ok=True)
        for each in (first, second):
            each.variables["REACH_INLINE"] = "true"
            each.spawn("server", "serve", "--port", each.port)
        wait_until(lambda: first.is_ready() and second.is_ready(), 90)
        # Only now, or the servers would fetch a token as they warm up.
        first.apply(cast.shop_manifest(shop.url) | {"credentials": [tokens.refreshing_credential()]})
        key = first.key("support")
        apis = [Api(each.url, key) for each in (first, second)]
        tokens.expires_in = 1
        assert apis[0].call("query_order", ORDER)["status"] == "success"
        time.sleep(1)
        tokens.live.clear()
        tokens.expires_in, tokens.delay = 3600, 0.5
        replies = in_parallel.map(lambda n: apis[n % 2].call("refund_order", REFUND | {"amount": n}), range(12))
        assert [reply["status"] for reply in replies] == ["success"] * 12
    assert tokens.refresh_tokens_seen() == ["refresh-token-0", "refresh-token-1"]
    assert len(shop.requests) == 13


def test_a_crash_during_a_token_fetch_leaves_the_write_unsent(installation, outside, held, in_parallel):
    shop, tokens = outside
    installation.variables["REACH_LEASE_SECONDS"] = "2"
    manifest = cast.shop_manifest(shop.url) | {"credentials": [tokens.credential()]}
    installation.start()
    installation.apply(manifest)
    api = Api(installation.url, installation.key("support"))
    tokens.service.on("POST", "/token", held, tokens.issue)
    in_parallel.submit(api.call, "refund_order", REFUND, request_id="r-1")
    held.wait_for()
    installation.kill()
    assert installation.rows("SELECT status, sending_mark FROM calls_call") == [("running", 0)]
    installation.rows("UPDATE registry_storedtoken SET leased_until = stored_at RETURNING id")
    installation.start()
    assert api.finished(api.call("refund_order", REFUND, request_id="r-1"))["status"] == "success"
    assert len(shop.requests) == 1


def test_doctor_gets_a_token_and_the_grant_outlives_a_new_master_key(installation, outside):
    shop, tokens = outside
    installation.apply(cast.shop_manifest(shop.url) | {"credentials": [tokens.refreshing_credential()]})
    assert "Service shop answers" in installation.run("doctor").stdout
    if CLUSTER:
        installation.variables["REACH_MASTER_KEYS"] = f"{master_key()},{installation.variables['REACH_MASTER_KEYS']}"
    installation.run("rotate-keys")
    tokens.live.clear()
    assert "Service shop answers" in installation.run("doctor").stdout
    assert tokens.refresh_tokens_seen() == ["refresh-token-0", "refresh-token-1"]
