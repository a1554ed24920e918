"""Services that say inside a successful reply that they failed, on routes with no `success_when`."""

import sys

import pytest

from reach_base import exact_json
from routing.calls.models import Call
from tests.support.cast import ORDER, REFUND, configure, query_order, refund_order
from tests.support.flows import define, sent, statuses, step, stock_shop
from tests.support.gate_calls import calling
from tests.support.http_service import Answer, run_http_service
from tests.support.subjects import SECRET
from tests.support.websocket_service import run_websocket_service

NO_FUNDS = {"ok": False, "error": "insufficient_funds"}
REFUSED = (200, "failed", "service_refused")
JOB = {"poll": {"path": "/jobs/{id}"}, "params": {"id": "job"}, "done_when": "result.done", "interval_sec": 1}


def with_options(capability, **options):
    configure(capabilities=[capability | {"endpoint_config": capability["endpoint_config"] | options}])


@pytest.mark.parametrize("body", [NO_FUNDS, {"errcode": 40001, "errmsg": "invalid credential"}])
def test_a_failure_inside_a_200_is_a_business_failure_with_the_body(support, shop, body):
    shop.on("*", "*", Answer(json=body))

    for reply in (support.call("refund_order", REFUND), support.call("query_order", ORDER)):
        error = reply["error"]
        assert (reply.outcome, error["kind"], error["side_effect"]) == (REFUSED, "business", "none")
        assert error["upstream"]["body"] == body
    assert len(shop.requests) == 2


def test_goods_are_not_shipped_after_a_refused_payment(support, shop):
    stock_shop(shop)
    shop.on("POST", "/pay", Answer(json=NO_FUNDS))
    define(step("pay"), step("ship", params={"payment": "${pay}"}))

    reply = support.call("flow", {})

    assert (reply["status"], statuses(reply)["pay"], sent(shop)) == ("failed", "failed", ["pay"])


def test_success_when_overrides(support, shop):
    with_options(refund_order(), success_when="true")
    shop.on("POST", "*", Answer(json=NO_FUNDS))

    assert support.call("refund_order", REFUND)["result"] == NO_FUNDS


def test_a_record_that_tells_of_a_failure_is_still_read(support, shop):
    record = {"id": "A1", "status": "failed", "error": "card declined", "success": False}
    shop.on("GET", "*", Answer(json=record))

    assert support.call("query_order", ORDER)["result"] == record


def test_a_crash_inside_a_200_leaves_a_write_unknown_and_a_read_is_retried(support, shop):
    crash = Answer(json={"ok": False, "error": "internal_error"})
    shop.on("*", "*", crash, crash, Answer(json={"ok": True}))

    assert support.call("refund_order", REFUND).outcome == (200, "unknown", "service_fault")
    assert support.call("query_order", ORDER)["result"] == {"ok": True}
    assert [request.method for request in shop.requests] == ["POST", "GET", "GET"]


@pytest.mark.parametrize(("options", "status"), [({}, "unknown"), ({"success_when": "true"}, "success")])
def test_a_job_that_ends_by_reporting_a_failure_is_no_success(support, shop, options, status):
    with_options(refund_order(), job=JOB, **options)
    shop.on("POST", "*", Answer(json={"job": 7, "success": False}))
    shop.on("GET", "*", Answer(json={"done": True} | NO_FUNDS))

    reply = support.finished(support.call("refund_order", REFUND))

    assert (reply["status"], len(shop.requests)) == (status, 2)
    assert reply["result"] or reply["error"]["code"] == "job_failed"


def test_a_job_that_is_refused_has_done_nothing(support, shop):
    with_options(refund_order(), job=JOB)
    shop.on("POST", "*", Answer(json=NO_FUNDS))

    assert (support.call("refund_order", REFUND).outcome, Call.objects.get().side_effect) == (REFUSED, "none")


def test_a_job_is_not_lost_to_a_poll_that_is_throttled_inside_a_200(support, shop):
    with_options(refund_order(), job=JOB)
    shop.on("POST", "*", Answer(json={"job": 7}))
    shop.on("GET", "*", Answer(json={"ok": False, "error": "ratelimited"}), Answer(json={"done": True}))

    assert support.finished(support.call("refund_order", REFUND))["result"] == {"done": True}


def test_a_list_whose_later_page_is_a_failure_does_not_look_complete(support, shop):
    with_options(query_order(), pages={"by": "page", "items": "data"})
    shop.on("GET", "*", Answer(json={"code": 0, "data": [1]}), Answer(json={"code": 50012, "msg": "no", "data": None}))

    reply = support.call("query_order", ORDER)

    assert (reply["result"]["data"], reply["meta"].get("truncated")) == ([1], True)


def outcome_through(adapter, config, endpoint, params=None, **more):
    tool = {"name": "pay", "endpoint_config": {"service": "till", **endpoint}}
    tool["input_schema"] = {"type": "object", "properties": {name: {} for name in params or {}}}
    with calling(
        {"services": [{"name": "till", "adapter": adapter, "config": config}], "capabilities": [tool]} | more
    ) as call:
        reply = call("pay", **params or {})
    return reply["status"], reply["error"] and reply["error"]["code"]


def as_mcp(result):
    def answer(request):
        results = {"server/discover": {"supportedVersions": ["2026-07-28"]}, "tools/list": {"tools": [{"name": "pay"}]}}
        return Answer(json={"id": request.json()["id"], "result": results.get(request.json()["method"], result)})

    return "mcp", {"tool": "pay", "definition": {}}, answer


XML_RPC = (
    "<methodResponse><params><param><value><struct><member><name>success</name><value><boolean>0</boolean></value>"
    "</member></struct></value></param></params></methodResponse>"
)


@pytest.mark.parametrize(
    ("adapter", "endpoint", "answer"),
    [
        as_mcp({"content": [], "structuredContent": NO_FUNDS}),
        as_mcp({"content": [], "structuredContent": {"result": exact_json.dumps_text(NO_FUNDS)}}),
        as_mcp({"content": [{"type": "text", "text": exact_json.dumps_text(NO_FUNDS)}]}),
        ("jsonrpc", {"method": "pay"}, lambda request: Answer(json={"id": request.json()["id"], "result": NO_FUNDS})),
        ("xmlrpc", {"method": "pay"}, Answer(body=XML_RPC)),
        ("graphql", {"query": "mutation { pay { ok error } }"}, Answer(json={"data": {"pay": NO_FUNDS}})),
    ],
)
def test_the_other_protocols_over_http_are_read_alike(store, adapter, endpoint, answer):
    with run_http_service() as service:
        service.on("POST", "*", answer)

        assert outcome_through(adapter, {"base_url": service.url}, endpoint) == REFUSED[1:]


def test_a_websockets_reply_is_read_alike(store):
    key = {"name": "key", "service": "till", "type": "bearer", "secret": SECRET}
    with run_websocket_service() as service:
        endpoint = {"message": {"do": "echo"} | NO_FUNDS}

        assert outcome_through("websocket", {"base_url": service.url}, endpoint, credentials=[key]) == REFUSED[1:]


def test_a_programs_output_is_read_alike(store, tmp_path):
    (script := tmp_path / "pay.py").write_text(f"print({exact_json.dumps_text(NO_FUNDS)!r})")

    assert outcome_through("command", {"program": sys.executable}, {"args": [str(script)]}) == REFUSED[1:]


def test_a_files_content_is_never_taken_for_a_failure(store, tmp_path):
    (root := tmp_path / "reports").mkdir()
    (root / "last.json").write_bytes(exact_json.dumps(NO_FUNDS))
    endpoint = {"operation": "read", "path": "last.json", "format": "json"}

    assert outcome_through("files", {"root": str(root)}, endpoint) == ("success", None)
