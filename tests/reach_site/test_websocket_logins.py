import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from audit.models import Entry
from reach_base import exact_json
from registry.access.keys import revoke_key
from registry.models import Key
from tests.support.cast import HOST, ORDER, REFUND, agent_key, configure
from tests.support.sockets import PATIENCE, open_socket


def token_of(api, **fields):
    return api.post("/v1/tokens", {"user_id": "u-7"} | fields)["token"]


def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        socket.wire.recv(PATIENCE)
    return closed.value.rcvd.code


def test_a_bad_handshake_gets_the_refusal_that_rest_gives(gateway, support, stranger):
    configure(agents=[{"name": "stranger", "enabled": False}])
    cases = [
        ("wrong", "/v1/ws", 401, "unauthenticated"),
        (stranger.key, "/v1/ws", 403, "agent_disabled"),
        (None, f"/v1/ws?key={support.key}", 400, "malformed_request"),
        (support.key, "/v1/call", 404, "no_such_route"),
    ]
    for key, path, status, code in cases:
        with pytest.raises(InvalidStatus) as refused, open_socket(gateway.url, key, path):
            pass
        response = refused.value.response
        assert (response.status_code, exact_json.loads(bytes(response.body))["error"]["code"]) == (status, code)

    assert sorted(Entry.objects.filter(kind="refusal").values_list("code", flat=True)) == [
        "agent_disabled",
        "unauthenticated",
    ]
    assert support.key not in gateway.logs()


def test_the_first_message_must_be_a_good_login(gateway, support, shop):
    for type_, fields in [("auth", {"key": "wrong"}), ("auth", {"key": 1}), ("call", {"capability": "query_order"})]:
        with open_socket(gateway.url) as socket:
            assert socket.ask(type_, **fields).outcome == (401, "denied", "unauthenticated")
            assert close_code(socket) == 1008

    assert not shop.requests


def test_a_token_keeps_its_user_and_its_tools(gateway, support):
    with open_socket(gateway.url) as socket:
        assert socket.ask("auth", key=token_of(support, capabilities=["query_order"]))["agent"] == "support"

        assert Entry.objects.get(task_id=socket.call("query_order", ORDER)["task_id"]).user == "u-7"
        assert socket.call("refund_order", REFUND).outcome == (403, "denied", "outside_token")
        refused = socket.ask("subscribe", capability="query_order", params=ORDER, context={"user_id": "u-8"})
        assert refused.outcome == (403, "denied", "outside_token")


def test_connections_that_only_wait_are_closed_when_their_key_token_or_user_goes(gateway, support, shop):
    second_key = agent_key("support")
    with (
        open_socket(gateway.url, second_key) as revoked,
        open_socket(gateway.url, token_of(support, user_id="u-8")) as disabled,
        open_socket(gateway.url, support.key) as unaffected,
    ):
        disabled.next(disabled.subscribe("query_order", ORDER, interval_sec=3600))

        revoke_key(HOST, Key.objects.latest("pk"))
        configure(end_users=[{"user_id": "u-8", "enabled": False}])

        error = revoked.next(None)["error"]
        assert (error["code"], error["side_effect"], close_code(revoked)) == ("unauthenticated", "unknown", 1008)
        # The refusal has the subscription's id if that notices first, as it is checked after every change.
        error = exact_json.loads(disabled.wire.recv(PATIENCE))["error"]
        assert (error["code"], close_code(disabled)) == ("user_disabled", 1008)
        assert unaffected.call("query_order", ORDER)["status"] == "success"


def test_a_new_token_for_the_same_user_keeps_a_connection_and_an_expired_one_ends_it(gateway, support, stranger):
    with open_socket(gateway.url, token_of(support)) as socket:
        subscription = socket.subscribe("query_order", ORDER, interval_sec=3600)
        socket.next(subscription)
        for other in (stranger.key, support.key, token_of(support, user_id="u-8")):
            assert socket.ask("auth", key=other).outcome == (403, "denied", "wrong_agent")

        assert socket.ask("auth", key=token_of(support, capabilities=["refund_order"]))["type"] == "ready"
        assert socket.next(subscription).outcome == (403, "denied", "outside_token")

        # On a busy machine it may have expired on arrival, which ends the same way.
        socket.send("auth", id=None, key=token_of(support, expires_in=2))
        while (message := socket.next(None))["type"] == "ready":
            pass
        assert message.outcome == (401, "denied", "unauthenticated") and close_code(socket) == 1008
