"""`meta.more` and `meta.headers` as an agent gets them, and what they must not give away."""

import base64

import pytest

from reach_base import exact_json
from reach_base.problems import InvalidInput
from reach_base.redaction.secrets import MASK
from registry.adapters.base import More, Reply
from registry.snapshot.shaping import Shaping
from routing.results.beside import meta_beside
from tests.support.cast import REFUND, SHOP_SECRET, configure, query_order, refund_order, shop_key
from tests.support.http_service import Answer
from tests.support.mcp import Mcp

TEN = [{"id": number} for number in range(10)]
EMAIL = "ann@example.com"


def list_orders(**changes):
    schema = {"type": "object", "properties": {"page": {"type": "integer"}, "cursor": {"type": "string"}}}
    route = {"service": "shop", "path": "/orders"}
    return query_order(name="list_orders", input_schema=schema, endpoint_config=route) | changes


def refund_showing(*names):
    route = {"service": "shop", "method": "POST", "path": "/refunds", "reply_headers": list(names)}
    return refund_order(endpoint_config=route)


def test_one_page_of_many_says_so_on_rest_and_in_both_parts_of_an_mcp_result(support, shop, gateway):
    configure(capabilities=[list_orders()])
    headers = {"Link": '</orders?page=2>; rel="next"', "X-Total-Count": "121"}
    shop.on("GET", "/orders", lambda request: Answer(json=TEN, headers={} if request.query else headers))

    reply, result = support.call("list_orders", {}), Mcp(gateway.url, support.key).result("list_orders")

    report = result["structuredContent"]
    assert reply["meta"]["more"] == report["more"] == {"total": 121, "next": {"page": 2}}
    assert "more.next" in report["hint"] and exact_json.loads(result["content"][0]["text"]) == report
    assert support.call("list_orders", report["more"]["next"])["meta"].keys().isdisjoint({"more", "headers"})


def test_a_created_record_is_located_and_only_named_headers_are_told(support, shop):
    configure(capabilities=[refund_showing("X-Request-Id", "X-Absent")])
    sent = {"Location": "/cases/C-7731", "ETag": '"v1"', "X-Request-Id": "r-1", "Set-Cookie": "sid=1", "Server": "x"}
    shop.on("POST", "/refunds", Answer(status=201, headers=sent))

    reply = support.call("refund_order", REFUND)

    assert (reply["status"], reply["result"]) == ("success", None)
    assert reply["meta"]["headers"] == {"location": "/cases/C-7731", "etag": '"v1"', "x-request-id": "r-1"}


@pytest.mark.parametrize("name", ["Set-Cookie", "X-CSRF-Token", "WWW-Authenticate", "two words"])
def test_a_header_that_holds_a_login_cannot_be_named(shop, name):
    with pytest.raises(InvalidInput, match=r"reply_headers\[0\]"):
        configure(capabilities=[refund_showing(name)])


def test_an_echo_of_the_credential_is_in_neither(support, shop):
    configure(capabilities=[list_orders()], credentials=[shop_key(config={"location": "query", "name": "key"})])
    cursor = base64.b64encode(f"v1:{SHOP_SECRET}".encode()).decode()

    def answer(request):
        headers = {"X-Next-Cursor": cursor, "Location": f"{request.target}&v=2", "ETag": SHOP_SECRET}
        return Answer(json=TEN, headers=headers)

    shop.on("GET", "/orders", answer)

    meta = support.call("list_orders", {})["meta"]

    assert meta["more"] == {"total": None, "next": None}
    assert meta["headers"] == {"location": "/orders?v=2", "etag": MASK}


def test_a_cursor_made_of_a_masked_field_is_withheld(support, shop):
    configure(capabilities=[list_orders(mask=["email"])])
    link = '</orders?cursor=ann%40example.com>; rel="next"'
    shop.on("GET", "/orders", Answer(json=[{"email": EMAIL}], headers={"Link": link, "X-Total-Count": "9"}))

    reply = support.call("list_orders", {})

    assert reply["meta"]["more"] == {"total": 9, "next": None} and "example.com" not in reply.text


def beside(value, mask, more=None, **headers):
    return meta_beside(Reply(value, more=more, headers=headers), lambda value: value, Shaping.of({"mask": mask}))


@pytest.mark.parametrize(
    ("fields", "mask", "following", "shown"),
    [
        ({}, ["email"], {"page": 2}, True),
        ({"next": "c2"}, ["email"], {"cursor": "c2"}, True),
        ({"next": "/x?cursor=c%3D"}, ["email"], {"cursor": "c="}, True),
        ({}, ["email"], {"since": 7}, True),
        ({}, ["id"], {"since": 7}, False),
        ({"next": "c2"}, ["next"], {"cursor": "c2"}, False),
        ({}, ["email"], {"cursor": "from-a-header-in-any-encoding"}, False),
        ({"next": EMAIL}, [{"preset": "emails"}], {"cursor": EMAIL}, False),
    ],
)
def test_with_masks_next_holds_only_counts_and_what_the_masked_reply_shows(fields, mask, following, shown):
    meta = beside({"items": [{"id": 7, "email": EMAIL}], **fields}, mask, More(40, following))

    assert meta == {"more": {"total": 40, "next": following if shown else None}}


def test_a_masked_total_is_not_told():
    assert beside({"items": TEN, "count": 40}, ["count"], More(40))["more"]["total"] is None
    assert beside(TEN, ["total"], More(40))["more"]["total"] is None


@pytest.mark.parametrize(
    ("body", "mask", "location", "shown"),
    [
        ({"id": 7, "email": EMAIL}, ["email"], "/people/7", True),
        ({"salary": 7}, ["salary"], "/people/1771", True),
        ({"id": 7}, ["id"], "/people/7", False),
        ({"email": EMAIL}, ["email"], "/people/ann%40example.com", False),
        ({"email": EMAIL}, ["email"], "/people/" + base64.urlsafe_b64encode(EMAIL.encode()).decode(), False),
        (None, ["email"], "/people?email=ann", False),
        (None, [{"preset": "emails"}], "/people/ann%40example.com", False),
        (None, [{"pattern": "ACC-[0-9]+"}], "/accounts/ACC-12", False),
        (None, ["location"], "/people/7", False),
    ],
)
def test_masks_reach_headers(body, mask, location, shown):
    assert beside(body, mask, location=location) == {"headers": {"location": location if shown else MASK}}


@pytest.mark.parametrize(("etag", "shown"), [('W/"7"', True), ('"5d41402abc4b2a76b9719d911017c592"', False)])
def test_with_masks_an_etag_that_could_be_a_hash_is_withheld(etag, shown):
    assert beside({"salary": 900}, ["salary"], etag=etag) == {"headers": {"etag": etag if shown else MASK}}


def test_a_fallback_that_is_one_page_says_so_without_its_own_parameters(support, shop):
    failing = list_orders(name="fast", endpoint_config={"service": "shop", "path": "/down"}, retries=0)
    configure(capabilities=[list_orders(), failing | {"fallback": {"capability": "list_orders"}}])
    shop.on("GET", "/down", Answer(status=503))
    shop.on("GET", "/orders", Answer(json=TEN, headers={"Link": "</orders?page=2>; rel=next", "X-Total": "121"}))

    meta = support.call("fast", {})["meta"]

    assert (meta["degraded"], meta["more"]) == (True, {"total": 121, "next": None})
