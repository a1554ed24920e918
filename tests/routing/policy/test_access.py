from dataclasses import replace

import pytest

from audit.models import Entry
from registry.access.keys import create_key, revoke_key
from registry.models import Agent, Grant, Key
from registry.snapshot import current_snapshot
from routing.calls.models import Call
from routing.policy.access import decide
from routing.policy.caller import Caller
from tests.support.api import Api
from tests.support.cast import (
    HOST,
    ORDER,
    REFUND,
    agent_key,
    configure,
    grant,
    http_service,
    person,
    query_order,
    refund_order,
    shop_key,
)


def test_an_agent_without_a_grant_reaches_and_sees_nothing(stranger, shop):
    assert stranger.call("query_order", ORDER).outcome == (403, "denied", "not_granted")
    assert stranger.call("refund_order", REFUND, background=True).outcome == (403, "denied", "not_granted")
    assert stranger.call("query_order", {"wrong": 1}).http == 403, "a 422 would reveal the schema"
    assert "query_order" not in stranger.call("query_ordr")["error"]["message"]
    assert (stranger.tool_names(), shop.requests, Call.objects.count()) == ([], [], 0)
    assert Entry.objects.filter(kind="refusal", agent="stranger", status="denied").count() == 3


def test_a_key_limited_to_two_tools_cannot_call_or_list_a_third(stranger, shop):
    configure(
        capabilities=[query_order(name="query_invoice")],
        grants=[grant("stranger", "read", "shop/query_order"), grant("stranger", "write", "shop/refund_order")],
    )

    assert stranger.call("query_invoice", ORDER).http == 403
    assert (stranger.tool_names(), shop.requests) == (["query_order", "refund_order"], [])
    listed = stranger.get("/v1/tools")["tools"][0]
    assert listed == {name: query_order()[name] for name in ("name", "description", "input_schema")} | {"quality": 100}


def test_one_sequential_caller_is_never_rate_limited(support):
    assert {support.call("query_order", ORDER).outcome for _ in range(200)} == {(200, "success", None)}


@pytest.mark.parametrize(
    ("grants", "tools"),
    [
        ([grant("stranger", "read")], ["query_order"]),
        ([grant("stranger", "write")], ["refund_order"]),
        ([grant("stranger", "execute")], []),
        ([grant("stranger", "*", "*/refund_*")], ["refund_order"]),
        ([grant("type:visitor", "read", "*/*")], ["query_order"]),
        ([grant("type:assistant")], []),
        ([grant("*", "read")], ["query_order"]),
        ([grant("stranger", "read", "label:order:read")], ["query_order"]),
        ([grant("stranger", "write", "label:order:read")], []),
        ([grant("stranger"), grant("type:visitor", "write", effect="deny")], ["query_order"]),
        ([grant("stranger", resource="shop/query_order"), grant("*", effect="deny")], []),
        ([grant("stranger"), grant("stranger", resource="label:order:read", effect="deny")], ["refund_order"]),
    ],
)
def test_listing_and_calling_follow_the_same_grants(stranger, shop, grants, tools):
    configure(
        agents=[{"name": "stranger", "type": "visitor"}],
        capabilities=[query_order(permission_required="order:read")],
        grants=grants,
    )

    calls = {"query_order": ORDER, "refund_order": REFUND}
    assert [name for name, params in calls.items() if stranger.call(name, params).http == 200] == tools
    assert (stranger.tool_names(), len(shop.requests)) == (tools, len(tools))


def test_only_an_agents_live_key_authenticates(gateway, shop):
    for key in (None, "reach_" + "x" * 40, create_key(HOST, person("boss", "admin"))):
        reply = Api(gateway.url, key).call("query_order", ORDER)
        assert reply.outcome == (401, "denied", "unauthenticated")
        assert reply.headers["WWW-Authenticate"] == "Bearer"
    assert (shop.requests, Entry.objects.filter(code="unauthenticated").count()) == ([], 3)


def test_an_agent_cannot_pass_for_another(stranger, shop):
    assert stranger.call("query_order", ORDER, agent_id="support").outcome == (403, "denied", "wrong_agent")
    assert shop.requests == []


REVOCATIONS = {
    "key": (lambda shop: revoke_key(HOST, Key.objects.get(agent__name="support")), 401),
    "grant": (lambda shop: configure(delete=Grant.objects.all()), 403),
    "denial": (lambda shop: configure(grants=[grant(effect="deny")]), 403),
    "agent": (lambda shop: configure(agents=[{"name": "support", "enabled": False}]), 403),
    "capability": (lambda shop: configure(capabilities=[refund_order(state="disabled")]), 403),
    "draft": (lambda shop: configure(capabilities=[refund_order(state="draft")]), 404),
    "service": (lambda shop: configure(services=[http_service("shop", shop.url, enabled=False)]), 403),
}


@pytest.mark.parametrize(("revoke", "status"), REVOCATIONS.values(), ids=REVOCATIONS)
def test_a_revocation_stops_the_next_request_and_any_call_not_yet_sent(
    support, shop, accepted, deliver, revoke, status
):
    assert support.call("query_order", ORDER)["status"] == "success"
    waiting = accepted("refund_order", REFUND)

    revoke(shop)

    assert support.call("refund_order", REFUND | {"amount": 1}).http == status
    assert deliver(waiting).status == "denied"
    assert [request.method for request in shop.requests] == ["GET"]


def test_a_task_belongs_to_its_agent_and_not_to_a_later_one_of_the_same_name(gateway, support, stranger):
    reply = support.call("query_order", ORDER)

    assert stranger.task(reply).outcome == stranger.cancel(reply).outcome == (404, "failed", "no_such_task")
    assert Api(gateway.url, agent_key("support")).task(reply)["status"] == "success"
    configure(delete=[Agent.objects.get(name="support")])
    configure(agents=[{"name": "support"}])
    successor = Api(gateway.url, agent_key("support"))
    assert (successor.task(reply).http, successor.tool_names()) == (404, [])


def test_a_long_poll_gives_nothing_to_a_key_revoked_meanwhile(support, shop, held, in_parallel):
    shop.on("GET", "/orders/*", held)
    reply = support.call("query_order", ORDER, background=True)
    held.wait_for()
    poll = in_parallel.submit(support.task, reply, wait=30)
    support.task(reply, wait=0.2)

    revoke_key(HOST, Key.objects.get(agent__name="support"))
    held.release()

    assert poll.result().http == 401


def test_a_read_takes_the_read_credential_and_a_write_never_does(support, shop):
    configure(credentials=[shop_key(name="shop-reader", access="read", secret="only-reads-1234")])

    support.call("query_order", ORDER)
    support.call("refund_order", REFUND)

    assert [request.headers["X-API-Key"] for request in shop.requests] == ["only-reads-1234", shop_key()["secret"]]


def test_a_write_is_not_sent_when_the_service_has_only_a_read_credential(support, shop):
    configure(credentials=[shop_key(access="read")])

    reply = support.call("refund_order", REFUND)

    assert reply.outcome == (403, "denied", "no_credential")
    assert (shop.requests, support.tool_names()) == ([], ["query_order"])


def test_users_whom_the_registry_does_not_name_share_one_decision(support):
    configure(grants=[grant("user:ann", "read", "shop/query_order", effect="deny")])
    snapshot = current_snapshot()
    agent, tool = snapshot.agents["support"], snapshot.capabilities["query_order"]

    bob, ann, eve = (decide(snapshot, Caller(agent, user=snapshot.user(name)), tool) for name in ("bob", "ann", "eve"))

    assert (bob.code, ann.code) == ("", "user_not_granted")
    assert eve is bob


def test_a_changed_copy_of_a_tool_or_snapshot_is_decided_afresh(support):
    snapshot = current_snapshot()
    caller, tool = Caller(snapshot.agents["support"]), snapshot.capabilities["query_order"]

    assert decide(snapshot, caller, tool).routes
    assert decide(snapshot, caller, replace(tool, state="disabled")).code == "capability_disabled"
    assert decide(replace(snapshot, grants_by_subject={}), caller, tool).code == "not_granted"
