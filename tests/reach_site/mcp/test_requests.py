"""The HTTP side of `/mcp`, and what it refuses."""

import pytest

from audit.models import Entry
from reach_base import exact_json
from tests.routing.calls.test_recorded_first import refusing_inserts
from tests.support.cast import ORDER, configure, query_order
from tests.support.http_service import Answer
from tests.support.mcp import HANDSHAKE, Mcp

CALL = b'{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"query_order","arguments":%b}}'


def refusals():
    return list(Entry.objects.filter(kind="refusal").values_list("code", flat=True))


def test_both_revisions_ground_the_model_and_keep_no_session(gateway, support, mcp):
    hello = {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    for reply in (Mcp(gateway.url, support.key, HANDSHAKE).send("initialize", **hello), mcp.send("server/discover")):
        assert "Call only the tools that are listed" in reply["result"]["instructions"]
        assert "Never invent" in reply["result"]["instructions"]
        assert "mcp-session-id" not in reply.headers
    listed = mcp.send("tools/list")["result"]
    assert (listed["ttlMs"], listed["cacheScope"]) == (0, "private")
    assert support.http.post("/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"}).status_code == 202
    assert support.http.get("/mcp").status_code == support.http.delete("/mcp").status_code == 405
    assert refusals() == []


def test_nothing_is_told_without_a_key(gateway, shop):
    reply = Mcp(gateway.url, None).send("server/discover")
    assert (reply.http, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert "Authorization: Bearer" in reply["error"]["message"]


def test_a_page_from_elsewhere_is_refused_even_with_a_key(gateway, mcp, shop):
    def status(origin):
        return mcp.send("tools/call", headers={"Origin": origin}, name="query_order", arguments=ORDER).http

    assert {status(origin) for origin in ("https://shop.example", "http://localhost.example", "null", "")} == {403}
    assert shop.requests == [] and refusals() == ["origin_refused"] * 4
    assert status(gateway.url) == 200


def test_a_bad_message_is_explained_recorded_and_reaches_nothing(support, shop):
    cases = [
        (b"{", 400, None, "not valid JSON"),
        (b"[%b]" % (CALL % b"{}"), 400, None, "one JSON-RPC request"),
        (CALL.replace(b"7", b"null") % b"{}", 400, None, "one JSON-RPC request"),
        (CALL % b'{"order_id":"A","order_id":"B"}', 400, 7, "given twice"),
        (CALL % b'{"order_id":"\\u0000"}', 400, 7, "NUL"),
        (CALL % (b"[" * 70 + b"]" * 70), 400, 7, "64 levels"),
        (CALL % (b'{"order_id":"%b"}' % (b"a" * 2**20)), 413, None, "1,048,576 bytes"),
        (CALL % b"[]", 200, 7, "params.arguments"),
    ]
    for body, status, request_id, cause in cases:
        reply = support.post("/mcp", body)
        assert (reply.http, reply["id"]) == (status, request_id) and cause in reply["error"]["message"], cause
    assert len(refusals()) == len(cases) and shop.requests == []


def test_a_header_that_contradicts_the_body_is_refused(gateway, mcp, stranger, shop):
    schema = {"type": "object", "properties": {"order_id": {"type": "string", "x-mcp-header": "Order"}}}
    configure(capabilities=[query_order(input_schema={**schema, "required": ["order_id"]})])
    for headers in ({"Mcp-Name": "refund_order", "Mcp-Param-Order": "A1"}, {"Mcp-Param-Order": "B2"}):
        reply = mcp.send("tools/call", headers=headers, name="query_order", arguments=ORDER)
        assert (reply.http, reply["error"]["code"]) == (400, -32020)
    assert Mcp(gateway.url, stranger.key).call("query_order", ORDER)["error"]["code"] == "not_granted"
    assert shop.requests == []


def test_meta_is_the_applications_and_never_an_argument(mcp, shop):
    parent = f"00-{'ab' * 16}-{'cd' * 8}-01"
    first = mcp.result("query_order", ORDER, request_id="r-1", traceparent=parent, other=1)
    assert (first["_meta"]["request_id"], first["_meta"]["trace_id"]) == ("r-1", "ab" * 16)
    assert mcp.call("query_order", ORDER, request_id="r-1") == first["structuredContent"]
    assert mcp.call("query_order", ORDER, context={"user": "x"})["error"]["code"] == "malformed_request"
    for name, arguments in [("query_order", ORDER), ("reach_call_tool", {"name": "query_order", "arguments": ORDER})]:
        assert mcp.call(name, arguments | {"allow_duplicate": True})["error"]["code"] == "invalid_params"
    assert "Nothing was sent" in mcp.call("query_order", ORDER, dry_run=True)["hint"]
    assert len(shop.requests) == 1


def test_a_slow_call_reports_progress_until_its_result(support, shop, held):
    shop.on("GET", "/orders/*", held)
    body = CALL % b'{"order_id":"A1"},"_meta":{"progressToken":"p"}'
    with support.http.stream("POST", "/mcp", content=body, headers={"Accept": "text/event-stream"}) as reply:
        events = (exact_json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:"))
        first, second = next(events)["params"], next(events)["params"]
        held.release()
        *_, last = events
    assert first["progressToken"] == "p" and first["progress"] < second["progress"]
    assert (last["id"], last["result"]["structuredContent"]["result"]) == (7, {"ok": True})


@pytest.mark.parametrize("status", [429, 502])
def test_a_failed_write_tells_whether_it_may_have_happened(mcp, shop, status):
    shop.on("POST", "/refunds", Answer(status=status, headers={"Retry-After": "600"}))
    result = mcp.result("refund_order", {"order_id": "A1", "amount": 1})
    assert result["isError"] and len(shop.requests) == 1
    error = exact_json.loads(result["content"][0]["text"])["error"]
    assert (error["side_effect"], error["retryable"]) == (("none", True) if status == 429 else ("unknown", False))


def test_no_record_no_call(mcp, shop):
    with refusing_inserts("calls_call"):
        error = mcp.call("query_order", ORDER)["error"]
    assert (error["code"], error["retry_after_ms"], shop.requests) == ("store_unavailable", 2000, [])


def test_a_model_is_never_told_to_repeat_a_write_that_may_have_been_recorded(mcp):
    refund = {"order_id": "A1", "amount": 1}
    with refusing_inserts("calls_call"):
        read = mcp.call("query_order", ORDER)["error"]
        direct = mcp.call("refund_order", refund)["error"]
        found = mcp.call("reach_call_tool", {"name": "refund_order", "arguments": refund})["error"]
    assert read["retryable"] and direct == found
    assert (direct["side_effect"], direct["retryable"]) == ("unknown", False) and "Do not call" in direct["hint"]
