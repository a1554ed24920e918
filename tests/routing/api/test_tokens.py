import time
from datetime import datetime, timedelta

import jwt
import pytest
from django.utils import timezone

from audit.models import Entry
from registry.access.keys import create_key, revoke_key
from registry.models import Agent, Grant, Key
from registry.version import changing_registry, current_version
from tests.support.api import Api
from tests.support.cast import HOST, ORDER, REFUND, configure, person


@pytest.fixture
def mint(gateway, support):
    return lambda **body: Api(gateway.url, support.post("/v1/tokens", body)["token"])


def test_a_token_fixes_user_purpose_and_capabilities(shop, mint):
    task = mint(user_id="u-7", purpose="enquiry", capabilities=["query_order"])

    reply = task.call("query_order", ORDER)

    entry = Entry.objects.get(task_id=reply["task_id"])
    assert (entry.status, entry.user, entry.summary["purpose"]) == ("success", "u-7", "enquiry")
    assert task.tool_names() == ["query_order"]
    refusals = [
        task.call("refund_order", REFUND),
        task.call("query_order", ORDER, context={"user_id": "u-8"}),
        task.call("query_order", ORDER, context={"purpose": "export"}),
        task.get("/v1/tools", user_id="u-8"),
        mint().call("query_order", ORDER, context={"user_id": "u-8"}),
        mint(capabilities=[]).call("query_order", ORDER),
    ]
    assert {refusal.outcome for refusal in refusals} == {(403, "denied", "outside_token")}
    assert len(shop.requests) == 1
    assert Entry.objects.filter(kind="token", user="u-7").get().detail["capabilities"] == ["query_order"]


def test_a_token_mints_nothing_and_overrides_no_duplicate(shop, mint):
    task = mint()

    assert task.post("/v1/tokens", {}).outcome == (403, "denied", "key_required")
    assert task.call("refund_order", REFUND, allow_duplicate=True).outcome == (403, "denied", "key_required")
    assert shop.requests == []


def test_a_token_is_never_wider_than_its_key(stranger, mint):
    assert stranger.post("/v1/tokens", {"capabilities": ["query_order"]}).http == 403
    task = mint(capabilities=["query_order"])

    configure(delete=Grant.objects.all())

    assert (task.call("query_order", ORDER).http, task.tool_names()) == (403, [])


def test_a_token_sees_only_calls_it_could_have_made(support, mint):
    payment = support.call("refund_order", REFUND, request_id="r-1", context={"user_id": "u-7"})

    assert mint(user_id="u-7").task(payment) == payment
    for task in (mint(user_id="u-8"), mint(), mint(user_id="u-7", capabilities=["query_order"])):
        assert task.task(payment).http == task.cancel(payment).http == 404
        assert task.call("refund_order", REFUND, request_id="r-1")["result"] is None


def test_a_token_dies_with_its_key_or_its_user(mint):
    task = mint(user_id="u-7")
    reply = task.call("query_order", ORDER)

    configure(end_users=[{"user_id": "u-7", "enabled": False}])
    assert task.task(reply).outcome == (403, "denied", "user_disabled")
    revoke_key(HOST, Key.objects.get(agent__name="support"))
    assert task.call("query_order", ORDER).http == 401


def test_a_token_expires(support, mint):
    assert support.post("/v1/tokens", {"expires_in": 86401}).http == 400
    task = mint(expires_in=1)

    time.sleep(1.05)

    assert task.call("query_order", ORDER).http == 401


def test_an_altered_token_is_refused(gateway, shop, mint):
    token = mint(user_id="u-7").key
    claims, header = jwt.decode(token, options={"verify_signature": False}), jwt.get_unverified_header(token)
    unsigned = jwt.encode(claims | {"user_id": "boss"}, None, "none", headers={"kid": header["kid"]})
    spliced = ".".join([token.split(".")[0], unsigned.split(".")[1], token.split(".")[2]])

    for bearer in (unsigned, spliced, token[:-3], "a.b.c", jwt.encode({}, "k" * 32, headers={"kid": "x"})):
        assert Api(gateway.url, bearer).call("query_order", ORDER).http == 401
    assert shop.requests == []


def test_an_expired_key_stops_itself_its_tokens_and_its_waiting_calls(gateway, support, shop, mint, accepted, deliver):
    boss = Api(gateway.url, create_key(HOST, person("boss", "admin"), valid_days=1))
    task, waiting = mint(), accepted("refund_order", REFUND)
    assert boss.get("/v1/approvals").http == 200

    with changing_registry():
        Key.objects.update(expires_at=timezone.now())

    assert {support.get("/v1/tools").http, task.get("/v1/tools").http, boss.get("/v1/approvals").http} == {401}
    assert (deliver(waiting).status, shop.requests) == ("denied", [])


def test_a_token_does_not_outlive_its_key(gateway, shop):
    api = Api(gateway.url, create_key(HOST, Agent.objects.get(name="support")))
    with changing_registry():
        Key.objects.update(expires_at=timezone.now() + timedelta(minutes=5))

    expires_at = datetime.fromisoformat(api.post("/v1/tokens", {})["expires_at"])

    assert expires_at == Key.objects.get().expires_at.replace(microsecond=0)


def test_a_keys_last_use_is_kept_without_moving_the_registry(support):
    version = current_version()
    assert Key.objects.get().last_used_at is None

    support.tool_names()

    assert (Key.objects.get().last_used_at is not None, current_version()) == (True, version)
