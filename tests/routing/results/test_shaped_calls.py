from audit.models import Alert, Entry
from reach_base import exact_json
from reach_base.redaction.secrets import MASK
from reach_base.schemas import Schema
from registry.models import MatchedMask
from routing.calls.models import Call
from routing.calls.retention.erasure import erase_user
from tests.support.api import Reply
from tests.support.cast import HOST, ORDER, REFUND, configure, query_order, refund_order
from tests.support.http_service import Answer
from tests.support.programs import wait_until

# No preset knows this shape, so only the capability's mask can keep it out of the history.
PHONE = "ext-77-12-zz"
TEXT = {"type": "string"}
SCHEMA = {
    "type": "object",
    "required": ["customer", "tracking"],
    "properties": {"customer": {"type": "object", "properties": {"phone": TEXT}}, "tracking": TEXT},
}
MASKING = {"rename": {"customer.tel": "phone"}, "mask": ["customer.phone"], "output_schema": SCHEMA}
ROWS = [{"id": number, "phone": PHONE} for number in range(40)]
MASKED_ROWS = [row | {"phone": MASK} for row in ROWS]


def assert_hidden(reply, text=PHONE):
    stored = [[call.outcome, call.full_result] for call in Call.objects.all()]
    history = [[entry.summary, entry.detail] for entry in Entry.objects.filter(task_id=reply["task_id"])]
    assert history
    assert text not in reply.text + exact_json.dumps_text([stored, history])


def all_pages(api, reply):
    pages = [reply]
    while link := pages[-1]["meta"]["next"]:
        pages.append(Reply(api.http.get(link)))
    return pages


def test_only_the_phone_is_masked_and_the_result_keeps_its_shape_and_schema(support, shop):
    configure(capabilities=[query_order(**MASKING, examples=["Where is A1?"], summary_template="Sent as {tracking}")])
    shop.on("GET", "/orders/*", Answer(json={"customer": {"name": "Zoë", "tel": PHONE}, "tracking": "794644790132"}))

    reply, tool = support.call("query_order", ORDER), support.get("/v1/tools")["tools"][0]

    assert reply["result"] == {"customer": {"name": "Zoë", "phone": MASK}, "tracking": "794644790132"}
    assert (reply["meta"]["masked"], reply["meta"]["summary"]) == (["customer.phone"], "Sent as 794644790132")
    assert (tool["output_schema"], tool["examples"]) == (SCHEMA, ["Where is A1?"])
    assert Schema(SCHEMA).problems(reply["result"]) == []
    assert_hidden(reply)


def test_a_write_whose_reply_is_invalid_says_that_it_was_applied_and_shows_nothing_masked(support, shop):
    closed = MASKING | {"output_schema": SCHEMA | {"additionalProperties": False}}
    configure(capabilities=[refund_order(**closed)])
    shop.on("POST", "/refunds", Answer(json={"customer": [PHONE], PHONE: 1}))

    reply = support.call("refund_order", REFUND)

    assert (reply.outcome, reply["error"]["side_effect"]) == ((200, "failed", "invalid_result"), "applied")
    assert "customer: must be an object" in reply["error"]["message"]
    assert len(shop.requests) == 1
    assert_hidden(reply)


def test_a_read_whose_reply_is_invalid_takes_its_next_route(support, shop):
    routes = [{"service": "shop", "method": "GET", "path": f"/{name}/{{order_id}}"} for name in ("old", "new")]
    configure(capabilities=[query_order(endpoint_config=routes, output_schema={"required": ["status"]})])
    shop.on("GET", "/old/*", Answer(json={}))
    shop.on("GET", "/new/*", Answer(json={"status": "sent"}))

    assert support.call("query_order", ORDER)["result"] == {"status": "sent"}
    assert [request.path for request in shop.requests] == ["/old/A1", "/new/A1"]


def test_masks_hold_in_error_bodies(support, shop):
    configure(capabilities=[query_order(**MASKING | {"mask": ["customer.phone", {"pattern": r"K-\d+"}]})])
    body = {"error": {"tel": PHONE, "text": f"{PHONE} is barred", "why": "K-12 is closed"}}
    shop.on("GET", "/orders/*", Answer(status=422, json=body), Answer(status=422, body=f"<tel>{PHONE}</tel>"))

    as_json, as_text = support.call("query_order", ORDER), support.call("query_order", ORDER)

    assert as_json["error"]["upstream"]["body"] == {"error": {"tel": MASK, "text": MASK, "why": f"{MASK} is closed"}}
    assert as_text["error"]["upstream"]["body"] == MASK
    assert_hidden(as_json)


def test_a_wrapped_and_respelt_field_is_masked_in_pages_summaries_errors_and_history(support, shop):
    template = "First: {data.Customer.Salary}"
    configure(capabilities=[query_order(mask=["customer.salary"], max_output_size=300, summary_template=template)])
    rows = [{"Customer": {"id": number, "Salary": PHONE}} for number in range(20)]
    refusal = {"data": {"Customer": {"Salary": PHONE}}, "why": f"{PHONE} is too low"}
    shop.on("GET", "/orders/*", Answer(json={"data": rows}), Answer(status=422, json=refusal))

    pages, refused = all_pages(support, support.call("query_order", ORDER)), support.call("query_order", ORDER)

    assert len(pages) > 2 and pages[0]["meta"]["masked"] == ["data.Customer.Salary"]
    assert refused["error"]["upstream"]["body"] == {"data": {"Customer": {"Salary": MASK}}, "why": MASK}
    for reply in (*pages, refused):
        assert_hidden(reply)


def test_a_mask_that_has_never_matched_alerts_the_owners_until_it_does(support, shop):
    def call_with(reply):
        shop.on("GET", "/orders/*", Answer(json=reply))
        assert support.call("query_order", ORDER)["status"] == "success"

    configure(capabilities=[query_order(mask=["customer.salary", "phone", {"preset": "cards"}])])
    still_open = Alert.objects.filter(closed_at=None)
    call_with({"items": []})
    call_with({"phone": None})
    wait_until(MatchedMask.objects.exists, what="the match, which is noted after the call has ended")
    call_with({"customer": {"wage": 5}})

    alert = wait_until(still_open.first)
    assert (alert.kind, alert.service, Alert.objects.count()) == ("mask_unmatched", "shop", 1)
    assert "customer.salary" in alert.message and "query_order" in alert.message

    call_with({"customer": {"salary": 5}})
    wait_until(lambda: not still_open.exists())
    configure(capabilities=[query_order(mask=["customer.salary", "other"])])
    call_with({"customer": {}})
    assert [" other " in each.message for each in wait_until(still_open.all)] == [True]


def test_an_error_that_cannot_be_masked_in_time_is_withheld(support, shop):
    configure(capabilities=[query_order(mask=[{"pattern": "(a|aa)+$"}])])
    shop.on("GET", "/orders/*", Answer(status=422, json={"note": "a" * 60 + "!"}))

    reply = support.call("query_order", ORDER)

    assert reply.outcome == (200, "failed", "service_refused")
    assert_hidden(reply, "aaaa")


def test_a_cut_result_is_paged_from_the_store_by_its_own_agent_until_it_is_erased(support, stranger, shop):
    configure(capabilities=[query_order(max_output_size=300, mask=["items.phone"])])
    shop.on("GET", "/orders/*", Answer(json={"items": ROWS, "total": 40}))
    first = support.call("query_order", ORDER, context={"user_id": "ann"})
    link = first["meta"]["next"]
    configure(capabilities=[query_order()])

    _, *rest = pages = all_pages(support, first)

    assert first["result"]["items"] + [row for page in rest for row in page["result"]] == MASKED_ROWS
    assert sum(page["meta"]["record_count"] for page in pages) == 40
    assert all(len(exact_json.dumps(page["result"])) <= 300 for page in pages)
    assert rest[0]["meta"]["page"] == {"path": ["items"], "offset": len(first["result"]["items"]), "total": 40}
    assert (support.get(link.partition("?")[0]), len(shop.requests)) == (first, 1)
    assert_hidden(first)
    for wrong in (link.replace("=0.0", "=0.99"), link[:-1], link.replace("=0.0", "=x")):
        assert support.http.get(wrong).status_code == 400
    assert Reply(stranger.http.get(link)).outcome == (404, "failed", "no_such_task")
    erase_user(HOST, "ann")
    assert Reply(support.http.get(link)).outcome == (410, "failed", "result_gone")
    assert Reply(stranger.http.get(link)).outcome == (404, "failed", "no_such_task")


def test_a_fallback_is_masked_and_paged_like_the_result_it_stands_in_for(support, shop):
    route = {"service": "shop", "method": "GET", "path": "/copies/{order_id}"}
    copy = query_order(name="copy", endpoint_config=route, max_output_size=256)
    shaping = {"mask": ["phone"], "max_output_size": 400, "retries": 0}
    fixed = query_order(name="fixed", fallback={"value": ROWS}, **shaping)
    configure(capabilities=[copy, fixed, query_order(fallback={"capability": "copy"}, **shaping)])
    shop.on("GET", "/orders/*", Answer(status=503))
    shop.on("GET", "/copies/*", Answer(json=ROWS))

    for name in ("query_order", "fixed"):
        first, *_ = pages = all_pages(support, support.call(name, ORDER))

        assert [row for page in pages for row in page["result"]] == MASKED_ROWS
        assert all(page["meta"]["degraded"] for page in pages)
        assert first["meta"]["omitted"] == [f"the value: {40 - len(first['result'])} of 40 items left out"]
