import base64
import time

import pytest
from django.utils import timezone

from audit.models import Alert, Entry
from reach_base.problems import InvalidInput
from registry.adapters.base import Token
from registry.credentials.token_store import HeldToken
from registry.models import StoredToken
from registry.version import current_version
from tests.support import cast
from tests.support.cast import ORDER, REFUND
from tests.support.http_service import Answer, run_http_service
from tests.support.programs import wait_until
from tests.support.token_server import CLIENT_SECRET, FIRST_REFRESH_TOKEN, TokenServer, form

SUCCESS = (200, "success", None)


@pytest.fixture
def tokens(shop):
    """The shop, behind OAuth client credentials."""
    with run_http_service() as service:
        server = TokenServer(service, shop)
        cast.configure(credentials=[server.credential()])
        yield server


def read(api):
    return api.call("query_order", ORDER)


def without(document, *names):
    return {name: value for name, value in document.items() if name not in names}


def test_one_token_serves_many_calls_and_is_stored_encrypted_without_moving_the_registry(support, tokens):
    cast.configure(credentials=[tokens.credential(scope="orders refunds", params={"audience": "https://shop"})])
    version = current_version()
    assert [read(support).outcome, support.call("refund_order", REFUND).outcome] == [SUCCESS] * 2
    [request] = tokens.requests
    assert form(request) == {"grant_type": "client_credentials", "scope": "orders refunds", "audience": "https://shop"}
    assert b"access-token" not in bytes(StoredToken.objects.get().sealed)
    assert current_version() == version


@pytest.mark.parametrize(
    ("method", "basic", "fields"),
    [
        ("client_secret_basic", "gateway:client%2Fsecret%2B5f3a", {}),
        ("client_secret_basic_raw", f"gateway:{CLIENT_SECRET}", {}),
        ("client_secret_post", "", {"client_id": "gateway", "client_secret": CLIENT_SECRET}),
    ],
)
def test_the_client_authenticates_in_exactly_one_way(support, tokens, method, basic, fields):
    cast.configure(credentials=[tokens.credential(client_auth=method)])
    assert read(support).outcome == SUCCESS
    [request] = tokens.requests
    assert base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic ")).decode() == basic
    assert without(form(request), "grant_type") == fields


def test_a_token_that_states_no_lifetime_is_kept_under_an_hour():
    assert 600 < HeldToken.of(Token("value")).usable_until / 1000 - time.time() < 3600


def test_a_token_near_its_end_is_renewed_while_calls_go_on_with_it(support, shop, tokens, held):
    tokens.expires_in = "8"
    read(support)
    tokens.service.on("POST", "/token", held)
    wait_until(lambda: read(support).outcome == SUCCESS and held.arrivals)
    assert read(support).outcome == SUCCESS
    assert {request.headers["Authorization"] for request in shop.requests} == {"Bearer access-token-1"}


def test_a_401_renews_the_token_and_resends_a_write_once_even_without_retries(support, shop, tokens):
    cast.configure(capabilities=[cast.refund_order(retries=0)])
    read(support)
    tokens.live.clear()
    assert support.call("refund_order", REFUND).outcome == SUCCESS
    sent = [request.headers["Authorization"] for request in shop.requests[1:]]
    assert sent == ["Bearer access-token-1", "Bearer access-token-2"]


def test_a_second_401_ends_the_call(support, shop, tokens):
    shop.on("*", "*", Answer(status=401))
    reply = support.call("refund_order", REFUND)
    assert (reply.outcome, reply["error"]["side_effect"]) == ((200, "failed", "service_auth_failed"), "none")
    assert (len(shop.requests), len(tokens.requests)) == (2, 2)


def test_many_callers_hit_by_a_401_cause_one_refresh(support, tokens, in_parallel):
    read(support)
    tokens.live.clear()
    assert [reply.outcome for reply in in_parallel.map(read, [support] * 12)] == [SUCCESS] * 12
    assert len(tokens.requests) == 2


def test_a_rotated_refresh_token_is_stored_although_the_call_then_fails(support, shop, tokens):
    cast.configure(credentials=[tokens.refreshing_credential()])
    shop.on("POST", "/refunds", Answer(status=422))
    assert support.call("refund_order", REFUND).outcome == (200, "failed", "service_refused")
    tokens.live.clear()
    assert read(support).outcome == SUCCESS
    assert tokens.refresh_tokens_seen() == [FIRST_REFRESH_TOKEN, "refresh-token-1"]


def test_a_reply_without_a_refresh_token_keeps_the_old_one(support, tokens):
    cast.configure(credentials=[tokens.refreshing_credential()])
    for tokens.rotates in (True, False, False):
        tokens.live.clear()
        assert read(support).outcome == SUCCESS
    assert tokens.refresh_tokens_seen() == [FIRST_REFRESH_TOKEN, "refresh-token-1", "refresh-token-1"]


def test_no_manifest_puts_a_spent_refresh_token_back(support, tokens):
    credential = tokens.refreshing_credential()
    cast.configure(credentials=[credential])
    read(support)
    assert not cast.configure(credentials=[credential]).changes
    for changed in (credential | {"secret": "another-secret"}, tokens.refreshing_credential(scope="orders")):
        cast.configure(credentials=[credential | {"refresh_token": "entered-by-mistake"}])
        cast.configure(credentials=[changed])
        assert read(support).outcome == SUCCESS
    assert tokens.refresh_tokens_seen() == [FIRST_REFRESH_TOKEN, "refresh-token-1", "refresh-token-2"]


def test_a_refresh_is_finished_and_stored_after_its_call_gives_up(support, shop, tokens):
    cast.configure(credentials=[tokens.refreshing_credential()])
    tokens.delay = 1
    reply = support.call("refund_order", REFUND, timeout_ms=300)
    assert (reply.outcome, reply["error"]["side_effect"], shop.requests) == ((200, "failed", "timeout"), "none", [])
    assert read(support).outcome == SUCCESS
    assert len(tokens.requests) == 1


def test_invalid_grant_is_permanent_and_raises_one_alert(support, shop, tokens):
    cast.configure(credentials=[tokens.refreshing_credential()])
    tokens.refresh_token = "granted-again"
    for _ in range(3):
        reply = support.call("refund_order", REFUND)
        assert reply.outcome == (200, "failed", "grant_revoked")
        assert (reply["error"]["side_effect"], reply["error"]["retryable"]) == ("none", False)
        time.sleep(0.3)
    assert (len(tokens.requests), shop.requests) == (1, [])
    assert [alert.kind for alert in Alert.objects.all()] == ["credential_revoked"]
    tokens.refresh_token = "granted-again"
    cast.configure(credentials=[tokens.refreshing_credential() | {"refresh_token": "granted-again"}])
    wait_until(lambda: Alert.objects.get().closed_at)
    assert read(support).outcome == SUCCESS


@pytest.mark.parametrize(("refreshing", "reason"), [(False, "try later"), (True, "login rate exceeded")])
def test_an_invalid_grant_that_may_be_throttling_is_tried_again_slowly(support, tokens, refreshing, reason):
    credential = tokens.refreshing_credential() if refreshing else tokens.credential()
    cast.configure(credentials=[credential], capabilities=[cast.query_order(retries=0)])
    refusal = Answer(status=400, json={"error": "invalid_grant", "error_description": reason})
    tokens.service.on("POST", "/token", refusal, tokens.issue)
    error = read(support)["error"]
    assert (error["code"], error["retryable"], error["retry_after_ms"] > 0) == ("token_unavailable", True, True)
    wait_until(lambda: read(support).outcome == SUCCESS)
    assert (len(tokens.requests), Alert.objects.count()) == (2, 0)


def test_a_token_server_that_goes_on_refusing_raises_an_alert(support, tokens):
    cast.configure(capabilities=[cast.query_order(retries=0)])
    tokens.service.on("POST", "/token", Answer(status=400, json={"error": "invalid_grant"}))
    read(support)
    StoredToken.objects.update(failures=20, retry_at=timezone.now())
    read(support)
    assert [alert.kind for alert in Alert.objects.all()] == ["credential_refused"]

    tokens.service.on("POST", "/token", tokens.issue)
    StoredToken.objects.update(retry_at=timezone.now())
    wait_until(lambda: read(support).outcome == SUCCESS and Alert.objects.get().closed_at)


def test_client_credentials_that_are_stored_as_revoked_are_tried_again(support, tokens):
    cast.configure(capabilities=[cast.query_order(retries=0)])
    tokens.service.on("POST", "/token", Answer(status=400, json={"error": "invalid_grant"}), tokens.issue)
    read(support)
    StoredToken.objects.update(retry_at=None, transient=False)
    assert read(support).outcome == SUCCESS


@pytest.mark.parametrize(
    ("config", "refusal"),
    [
        ({}, Answer(json={"errcode": 42001, "errmsg": "access_token expired"})),
        ({"refused_when": "result.state == 'expired'"}, Answer(json={"state": "expired"})),
        ({"refused_when": "result.code == 99991663"}, Answer(status=400, json={"code": 99991663})),
    ],
)
def test_a_token_that_is_refused_in_the_body_is_renewed_once(support, shop, tokens, config, refusal):
    cast.configure(credentials=[tokens.credential(**config)])
    shop.on("POST", "*", refusal, Answer(json={"paid": 25}), refusal)
    assert support.call("refund_order", REFUND).outcome == SUCCESS
    assert support.call("refund_order", REFUND | {"amount": 1}).outcome == (200, "failed", "service_auth_failed")
    assert [request.headers["Authorization"][-1] for request in shop.requests] == ["1", "2", "2", "3"]


def test_a_token_that_is_refused_while_a_job_is_polled_is_renewed(support, shop, tokens):
    job = {"poll": {"path": "/jobs/{id}"}, "params": {"id": "job"}, "done_when": "result.done", "interval_sec": 1}
    route = cast.refund_order()["endpoint_config"] | {"job": job}
    cast.configure(capabilities=[cast.refund_order(endpoint_config=route)])
    shop.on("*", "*", Answer(json={"job": 7}), Answer(json={"errcode": 42001}), Answer(json={"done": True}))
    assert support.finished(support.call("refund_order", REFUND)).outcome == SUCCESS
    sent = [(request.method, request.headers["Authorization"][-1]) for request in shop.requests]
    assert sent == [("POST", "1"), ("GET", "1"), ("GET", "2")]


def test_a_token_that_is_refused_after_a_303_does_not_send_the_write_again(support, shop, tokens):
    shop.on("POST", "*", Answer(status=303, headers={"Location": "/refunds/7"}))
    shop.on("GET", "*", Answer(json={"errcode": 42001}))
    assert support.call("refund_order", REFUND)["status"] == "unknown"
    assert [request.method for request in shop.requests] == ["POST", "GET"]


def test_a_token_server_that_blinks_is_retried(support, tokens):
    tokens.service.on("POST", "/token", Answer(status=503), tokens.issue)
    assert support.call("refund_order", REFUND).outcome == SUCCESS


def test_a_failing_token_server_is_left_alone_for_as_long_as_it_asks(support, shop, tokens):
    tokens.service.on("POST", "/token", Answer(status=429, headers={"Retry-After": "60"}))
    errors = [support.call("refund_order", REFUND)["error"] for _ in range(5)]
    assert {(error["code"], error["stage"], error["side_effect"], error["retryable"]) for error in errors} == {
        ("token_unavailable", "credential", "none", True)
    }
    assert (len(tokens.requests), shop.requests) == (1, [])


@pytest.mark.parametrize(
    "answer",
    [
        Answer(status=307, headers={"Location": "/elsewhere"}),
        Answer(body="<html>Log in</html>"),
        Answer(json={"access_token": "two\r\nlines: yes"}),
        Answer(json={"access_token": ["a"]}),
        Answer(json={"access_token": "a" * 300_000}),
    ],
)
def test_an_unusable_token_reply_sends_nothing(support, shop, tokens, answer):
    cast.configure(capabilities=[cast.query_order(retries=0)])
    tokens.service.on("POST", "/token", answer)
    assert read(support).outcome == (200, "failed", "token_unavailable")
    assert (len(tokens.requests), shop.requests) == (1, [])


@pytest.mark.parametrize("after_a_401", [False, True])
@pytest.mark.parametrize("ending", ["denied", "cancelled"])
def test_a_write_that_waits_for_a_token_can_still_be_stopped(support, shop, tokens, held, ending, after_a_401):
    if after_a_401:
        read(support)
        tokens.live.clear()
    tokens.service.on("POST", "/token", lambda request: held(request) and tokens.issue(request))
    reply = support.call("refund_order", REFUND, background=True)
    held.wait_for()
    sent = len(shop.requests)
    if ending == "denied":
        cast.configure(grants=[cast.grant(effect="deny")])
    else:
        assert support.cancel(reply)["status"] == "cancelled"
    held.release()
    assert support.finished(reply)["status"] == ending
    wait_until(lambda: not StoredToken.objects.get().leased_until)
    time.sleep(0.2)
    assert (len(shop.requests), Alert.objects.count()) == (sent, 0)


def test_tokens_and_secrets_are_masked_wherever_they_are_echoed(gateway, support, shop, tokens):
    cast.configure(credentials=[tokens.refreshing_credential()])
    read(support)
    tokens.live.clear()
    read(support)
    basic = tokens.requests[0].headers["Authorization"].removeprefix("Basic ")
    secrets = ["access-token-1", "access-token-2", "refresh-token-1", "refresh-token-2", CLIENT_SECRET, basic]
    shop.on("*", "*", Answer(json=secrets), Answer(json=secrets, status=422), Answer(status=401))
    assert read(support)["result"] == read(support)["error"]["upstream"]["body"] == ["[redacted]"] * 6
    refusal = {"error": "invalid_client", "error_description": " ".join(secrets)}
    tokens.service.on("POST", "/token", Answer(status=401, json=refusal))
    reply = read(support)
    assert "invalid_client: [redacted]" in reply["error"]["message"]
    kept = reply.text + gateway.logs() + str([list(model.objects.values()) for model in (Entry, Alert, StoredToken)])
    assert [secret for secret in secrets if secret in kept] == []


def test_a_new_token_url_gets_no_secret_until_all_are_given_again(support, tokens):
    cast.configure(credentials=[tokens.refreshing_credential()])
    read(support)
    moved = tokens.refreshing_credential(token_url=f"{tokens.service.url}/token?tenant=2")
    with pytest.raises(InvalidInput, match="refresh_token: must be given again"):
        cast.configure(credentials=[without(moved, "refresh_token")])
    outcome = cast.configure(credentials=[without(moved, "secret", "refresh_token")])
    assert "its token server has moved" in outcome.notes[0]
    assert (read(support).outcome, len(tokens.requests)) == ((200, "failed", "no_credential"), 1)
    cast.configure(credentials=[moved])
    assert read(support).outcome == SUCCESS
    assert tokens.requests[1].target == "/token?tenant=2"


def test_a_token_does_not_follow_its_service_to_a_new_address(support, shop, tokens):
    read(support)
    cast.configure(services=[cast.http_service("shop", f"{shop.url}/v2")], credentials=[tokens.credential()])
    assert read(support).outcome == SUCCESS
    assert [request.headers["Authorization"][-1] for request in shop.requests] == ["1", "2"]


@pytest.mark.parametrize(
    ("config", "fields", "message"),
    [
        ({"token_url": "ftp://127.0.0.1/token"}, {}, "config.token_url: must start with http"),
        ({"params": {"client_secret": "x"}}, {}, "config.params.client_secret: is set by another field"),
        ({"params": {"password": "x"}}, {}, "config.params.password: looks like a secret"),
        ({"refused_when": "body.code == 1"}, {}, "config.refused_when: uses 'body'"),
        ({"grant_type": "refresh_token"}, {}, "refresh_token: is required"),
        ({}, {"refresh_token": "unused"}, "refresh_token: is not used"),
        ({"client_auth": "none"}, {}, "secret: is not used"),
    ],
)
def test_a_credential_that_cannot_work_is_refused(tokens, config, fields, message):
    with pytest.raises(InvalidInput, match=message):
        cast.configure(credentials=[tokens.credential(**config) | fields])
    assert tokens.requests == []
