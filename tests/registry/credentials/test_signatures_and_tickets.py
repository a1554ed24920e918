import base64
import hashlib
import hmac
import time

import pytest

from reach_base.problems import InvalidInput
from tests.support import cast
from tests.support.cast import ORDER, REFUND, SHOP_SECRET
from tests.support.http_service import Answer
from tests.support.token_server import form


def use(type_, **config):
    cast.configure(credentials=[cast.shop_key(type=type_, config=config)])


def test_each_attempt_and_redirect_is_signed_over_what_is_sent(support, shop):
    use("hmac")
    moved = Answer(status=307, headers={"Location": "/archive/A1?from=a b"})
    shop.on("GET", "/orders/*", Answer(status=503), moved)
    shop.on("GET", "/archive/*", Answer(json={"key": SHOP_SECRET}))
    assert support.call("query_order", {"order_id": "ü 1"})["result"] == {"key": "[redacted]"}
    support.call("refund_order", REFUND)
    for request in shop.requests:
        stamp, nonce = request.headers["X-Timestamp"], request.headers["X-Nonce"]
        text = "\n".join([request.method, request.target, stamp, nonce, hashlib.sha256(request.body).hexdigest()])
        assert request.headers["X-Signature"] == hmac.new(SHOP_SECRET.encode(), text.encode(), "sha256").hexdigest()
        assert abs(int(stamp) - time.time()) < 60
    assert len({request.headers["X-Nonce"] for request in shop.requests}) == 4


def test_a_services_own_signing_scheme_can_be_described(support, shop):
    names = {"signature_header": "Authorization", "timestamp_header": "X-At", "key_id_header": "X-App"}
    scheme = {"algorithm": "sha512", "encoding": "base64", "timestamp_unit": "milliseconds", "prefix": "HMAC "}
    use("hmac", **names, **scheme, key_id="app-7", string_to_sign="{key_id}:{timestamp}:{body}")
    support.call("refund_order", REFUND | {"order_id": "{nonce}"})
    [request] = shop.requests
    digest = hmac.digest(SHOP_SECRET.encode(), f"app-7:{request.headers['X-At']}:".encode() + request.body, "sha512")
    assert request.headers["Authorization"] == f"HMAC {base64.b64encode(digest).decode()}"
    assert (request.headers["X-App"], len(request.headers["X-At"])) == ("app-7", 13)


def test_a_parameter_cannot_replace_a_signed_header(support, shop):
    use("hmac")
    endpoint = {"service": "shop", "path": "/orders", "params": {"order_id": {"in": "header", "name": "x-nonce"}}}
    cast.configure(capabilities=[cast.query_order(endpoint_config=endpoint)])
    assert (support.call("query_order", ORDER)["error"]["code"], shop.requests) == ("invalid_params", [])


@pytest.mark.parametrize("body_format", ["json", "form"])
def test_a_ticket_is_fetched_kept_masked_and_renewed(support, shop, body_format):
    login = {"login_url": f"{shop.url}/login", "secret_field": "password", "params": {"user": "gateway"}}
    use("ticket", **login, header="X-Ticket", ticket_field="data.ticket", body_format=body_format)
    shop.on("POST", "/login", *(Answer(json={"data": {"ticket": f"ticket-no-{n}"}}) for n in (1, 2)))
    echo = Answer(json=["ticket-no-1"])
    shop.on("GET", "/orders/*", echo, echo, Answer(status=401), echo)
    assert [support.call("query_order", ORDER)["result"] for _ in range(3)] == [["[redacted]"]] * 3
    sent = [request.headers["X-Ticket"] for request in shop.requests]
    assert sent == [None, *["ticket-no-1"] * 3, None, "ticket-no-2"]
    fields = shop.requests[0].json() if body_format == "json" else form(shop.requests[0])
    assert fields == {"user": "gateway", "password": SHOP_SECRET}


def test_a_ticket_can_go_in_the_query(support, shop):
    use("ticket", login_url=f"{shop.url}/login", query="access_token")
    shop.on("POST", "/login", Answer(json={"ticket": "ticket-no-1"}))
    support.call("query_order", ORDER)
    assert shop.requests[1].target == "/orders/A1?access_token=ticket-no-1"


def test_a_login_reply_without_the_ticket_is_not_quoted(support, shop):
    use("ticket", login_url=f"{shop.url}/login", header="X-Ticket")
    shop.on("POST", "/login", Answer(json={"session": "under-another-name"}))
    reply = support.call("refund_order", REFUND)
    assert "with no ticket in a JSON reply" in reply["error"]["message"] and "under-another-name" not in reply.text
    assert [request.path for request in shop.requests] == ["/login"]


@pytest.mark.parametrize(
    ("type_", "config", "message"),
    [
        ("hmac", {"string_to_sign": "{verb}"}, "string_to_sign: has {verb}"),
        ("hmac", {"string_to_sign": "constant"}, "string_to_sign: must have at least one"),
        ("hmac", {"nonce_header": "x-signature"}, "nonce_header: names a header that already"),
        ("hmac", {"key_id": "two\nlines"}, "key_id: must not contain line breaks"),
        ("ticket", {"login_url": "http://127.0.0.1/login", "header": "Host"}, "header: cannot set Host"),
        ("ticket", {"login_url": "http://127.0.0.1/login"}, "header: or else query"),
        ("ticket", {"login_url": "http://127.0.0.1/?secret=1", "header": "T"}, "login_url: has a query value"),
    ],
)
def test_a_config_that_cannot_work_is_refused(shop, type_, config, message):
    with pytest.raises(InvalidInput, match=message):
        use(type_, **config)
