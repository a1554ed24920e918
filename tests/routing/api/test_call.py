import re

import pytest
from jsonschema import Draft202012Validator

from audit.history.entries import is_authentic
from audit.models import Entry
from routing.calls.models import Call
from tests.support.api import Api
from tests.support.cast import ORDER, REFUND, SHOP_SECRET, configure, query_order, refund_order
from tests.support.http_service import Answer


def test_a_read_reaches_the_service_with_its_credential_and_comes_back_in_the_envelope(support, shop):
    shop.on("GET", "/orders/A1", Answer(json={"status": "shipped"}))

    reply = support.call("query_order", ORDER, request_id="r-1", trace_id="t-1", agent_id="support")

    assert reply.outcome == (200, "success", None)
    assert (reply["request_id"], reply["trace_id"], reply["result"]) == ("r-1", "t-1", {"status": "shipped"})
    meta = dict(reply["meta"])
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", meta.pop("retrieved_at"))
    assert meta.pop("latency_ms") >= 0
    assert meta == {
        "tool_name": "query_order",
        "service": "shop",
        "retry_count": 0,
        "record_count": 1,
        "truncated": False,
        "degraded": False,
    }
    assert [request.headers["X-API-Key"] for request in shop.requests] == [SHOP_SECRET]
    assert support.task(reply) == reply


def test_an_outcome_has_one_signed_entry_that_says_who_did_what(support):
    context = {"user_id": "u-7", "conversation_id": "c-1", "inference_id": "i-1"}
    reply = support.call("refund_order", REFUND, context=context)

    entry = Entry.objects.get(task_id=reply["task_id"])
    assert is_authentic(entry)
    assert (entry.kind, entry.status, entry.agent, entry.user) == ("call", "success", "support", "u-7")
    assert (entry.capability, entry.capability_version, entry.attempts) == ("refund_order", 1, 1)
    assert (entry.service, entry.credential, entry.conversation_id) == ("shop", "shop-key", "c-1")
    assert entry.summary == {"params": REFUND, "result": {"ok": True}}
    assert entry.detail["reasons"] == ["grant 'allow support * shop/*'"]


@pytest.mark.parametrize("background", [False, True])
def test_the_row_and_the_sending_mark_are_committed_before_the_service_hears_anything(
    support, shop, held, in_parallel, background
):
    shop.on("POST", "/refunds", held)
    pending = in_parallel.submit(support.call, "refund_order", REFUND, background=background)
    held.wait_for()

    call = Call.objects.get()

    assert (call.status, call.sending_mark, call.request["params"]) == ("running", 1, REFUND)
    held.release()
    assert support.finished(pending.result())["status"] == "success"


def test_a_background_call_answers_at_once_and_a_long_poll_brings_its_result(support, shop, held):
    shop.on("GET", "/orders/*", held)

    reply = support.call("query_order", ORDER, background=True)

    assert reply.outcome == (202, "queued", None)
    held.wait_for()
    assert support.get(reply.headers["Location"], wait=0.1).outcome == (202, "running", None)
    held.release()
    assert support.finished(reply)["result"] == {"ok": True}


def test_a_dry_run_checks_everything_and_sends_nothing(support, stranger, shop):
    reply = support.call("refund_order", REFUND, dry_run=True, request_id="r-1")

    assert reply.outcome == (200, "shadowed", None)
    assert (reply["task_id"], reply["meta"]["dry_run"], reply["meta"]["service"]) == (None, True, "shop")
    assert stranger.call("refund_order", REFUND, dry_run=True).http == 403
    assert support.call("refund_order", ORDER, dry_run=True).http == 422
    assert (shop.requests, Call.objects.count()) == ([], 0)
    assert Entry.objects.filter(kind="dry_run").count() == 1
    assert support.call("refund_order", REFUND, request_id="r-1")["status"] == "success"


def test_a_shadow_capability_is_checked_and_recorded_but_neither_sent_nor_listed(support, shop):
    configure(capabilities=[refund_order(state="shadow")])

    reply = support.call("refund_order", REFUND)

    assert reply.outcome == (200, "shadowed", None)
    assert Entry.objects.get(task_id=reply["task_id"]).status == "shadowed"
    assert (shop.requests, support.tool_names()) == ([], ["query_order"])


W3C_TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.mark.parametrize(
    ("fields", "headers", "trace_id", "w3c_id"),
    [
        ({}, {"traceparent": f"00-{W3C_TRACE}-00f067aa0ba902b7-01"}, W3C_TRACE, W3C_TRACE),
        ({"trace_id": W3C_TRACE}, {}, W3C_TRACE, W3C_TRACE),
        ({"trace_id": "chat-42"}, {}, "chat-42", "[0-9a-f]{32}"),
        ({}, {"X-Trace-Id": "chat-43"}, "chat-43", "[0-9a-f]{32}"),
        ({}, {"traceparent": f"00-{'0' * 32}-00f067aa0ba902b7-01"}, "(?!0{32})[0-9a-f]{32}", "[0-9a-f]{32}"),
    ],
)
def test_the_trace_goes_on_to_the_service(support, shop, fields, headers, trace_id, w3c_id):
    reply = support.post("/v1/call", {"capability": "query_order", "params": ORDER, **fields}, headers=headers)

    sent = shop.requests[0].headers
    assert re.fullmatch(trace_id, reply["trace_id"])
    assert sent["X-Trace-Id"] == reply["trace_id"]
    assert re.fullmatch(f"00-{w3c_id}-[0-9a-f]{{16}}-01", sent["traceparent"])


def test_null_counts_as_left_out(support):
    body = {"capability": "query_order", "params": ORDER, "request_id": None, "context": {"user_id": None}}
    assert support.post("/v1/call", body).outcome == (200, "success", None)


def test_a_large_result_is_cut_visibly_and_stays_valid(support, shop):
    rows = [{"id": number, "note": "x" * 90} for number in range(1000)]
    shop.on("GET", "/orders/*", Answer(json={"rows": rows, "total": 1000}))

    reply = support.call("query_order", ORDER)

    kept = reply["result"]["rows"]
    assert (kept, reply["result"]["total"]) == (rows[: len(kept)], 1000)
    assert 30_000 < len(reply.text) < 34_000
    assert reply["meta"]["truncated"]
    assert reply["meta"]["omitted"] == [f"rows: {1000 - len(kept)} of 1000 items left out"]
    configure(capabilities=[query_order(max_output_size=200_000)])
    assert support.call("query_order", ORDER)["result"]["rows"] == rows


def test_replies_fit_the_published_description(gateway, support, stranger, shop):
    described = Api(gateway.url, None).get("/v1/openapi.json")
    shop.on("POST", "/refunds", Answer(status=502, json={"oops": 1}))
    replies = [
        ("/v1/call", "post", support.call("query_order", ORDER)),
        ("/v1/call", "post", support.call("query_order", ORDER, background=True)),
        ("/v1/call", "post", support.call("query_order", ORDER, dry_run=True)),
        ("/v1/call", "post", support.call("refund_order", REFUND)),
        ("/v1/call", "post", support.call("refund_order", REFUND)),
        ("/v1/call", "post", support.call("query_order")),
        ("/v1/call", "post", stranger.call("query_order", ORDER)),
        ("/v1/call", "post", support.post("/v1/call", b"{")),
        ("/v1/tasks/{task_id}", "get", support.get("/v1/tasks/none")),
        ("/v1/tools", "get", support.get("/v1/tools")),
        ("/healthz", "get", support.get("/healthz")),
        ("/readyz", "get", support.get("/readyz")),
    ]
    for path, method, reply in replies:
        schema = described["paths"][path][method]["responses"][str(reply.http)]["content"]["application/json"]
        Draft202012Validator(schema["schema"] | {"components": described["components"]}).validate(reply)
