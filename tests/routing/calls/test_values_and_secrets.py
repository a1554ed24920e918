import base64
import gc
from decimal import Decimal
from urllib.parse import quote

import pytest

from audit.models import Entry
from registry.models import Credential
from routing.calls.models import Call
from tests.support.cast import ORDER, REFUND, SHOP_SECRET, configure, http_service, query_order, refund_order, shop_key
from tests.support.contract_calls import everything_stored
from tests.support.gate_calls import calling
from tests.support.http_service import Answer, run_http_service

JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize("background", [False, True])
def test_long_numbers_are_the_same_at_the_service_in_the_reply_and_in_history(support, shop, background):
    configure(capabilities=[refund_order(input_schema={"type": "object", "additionalProperties": True})])
    shop.on("POST", "/refunds", lambda request: Answer(body=request.body, headers=JSON))
    params = {"id": 9007199254740995, "amount": Decimal("12345678901234567.10")}
    text = '{"id":9007199254740995,"amount":12345678901234567.10}'

    reply = support.finished(support.call("refund_order", params, background=background))

    assert shop.requests[0].body.decode() == text
    assert text in reply.text
    assert Entry.objects.get(kind="call").summary == {"params": params, "result": params}


@pytest.mark.parametrize(("amount", "status"), [("19.99", 200), ("19.991", 422), ("5000.0000000000000001", 422)])
def test_schemas_compare_decimals_exactly(support, amount, status):
    rule = {"type": "number", "maximum": 5000} | ({"multipleOf": Decimal("0.01")} if len(amount) < 9 else {})
    configure(capabilities=[refund_order(input_schema={"type": "object", "properties": {"amount": rule}})])

    assert support.call("refund_order", {"amount": Decimal(amount)}).http == status


@pytest.mark.parametrize("order_id", ["../internal/users", "A1?admin=1", "Bay 4/ü#2"])
def test_a_path_parameter_stays_in_its_segment(support, shop, order_id):
    support.call("query_order", {"order_id": order_id})

    assert shop.requests[0].target == "/orders/" + quote(order_id, safe="")


def test_replies_that_are_not_json(support, shop):
    page = Answer(body="<html>Please log in</html>", headers={"Content-Type": "text/html"})
    table = Answer(body="id,name\n1,Zoë\n" * 5000, headers={"Content-Type": "text/csv"})
    shop.on("GET", "/orders/*", page, Answer(status=204), table)

    login, empty, csv = (support.call("query_order", ORDER) for _ in range(3))

    assert login.outcome == (200, "failed", "unexpected_reply")
    assert login["error"]["upstream"] == {
        "status": 200,
        "content_type": "text/html",
        "body": "<html>Please log in</html>",
        "truncated": False,
    }
    assert (empty["status"], empty["result"], empty["meta"]["record_count"]) == ("success", None, 0)
    assert table.body.startswith(csv["result"].removesuffix("…"))
    assert csv["meta"]["truncated"]


def test_text_no_database_could_hold_passes_through_from_a_service(support, shop):
    shop.on("GET", "/orders/*", Answer(body=rb'{"note": "a\u0000b\ud83d"}', headers=JSON))

    assert support.finished(support.call("query_order", ORDER))["result"] == {"note": "a\x00b\ud83d"}


def test_a_huge_reply_is_refused_and_other_calls_go_on(support, shop, in_parallel):
    shop.on("GET", "/orders/huge", lambda _: Answer(body=(b" " * 2**20 for _ in range(50)), headers=JSON))

    huge = in_parallel.submit(support.call, "query_order", {"order_id": "huge"})

    assert support.call("query_order", ORDER)["status"] == "success"
    assert huge.result().outcome == (200, "failed", "reply_too_large")


@pytest.mark.parametrize("status", [200, 401, 422, 500])
@pytest.mark.parametrize(
    "credential",
    [
        {},
        {"config": {"location": "query", "name": "key"}},
        {"type": "bearer", "config": {}},
        {"type": "basic", "config": {"username": "reach"}},
    ],
    ids=["header", "query", "bearer", "basic"],
)
def test_an_echoed_secret_is_masked_in_the_reply_the_store_and_the_logs(gateway, support, shop, credential, status):
    configure(credentials=[shop_key(**credential)], capabilities=[query_order(retries=0)])

    def echo(request):
        return Answer(status=status, json={"url": request.target, "saw": request.headers.values(), SHOP_SECRET: 1})

    shop.on("GET", "/orders/*", echo)

    reply = support.call("query_order", ORDER)

    assert reply.text.count("[redacted]") == 2
    visible = reply.text + everything_stored() + gateway.logs()
    basic = base64.b64encode(f"reach:{SHOP_SECRET}".encode()).decode()
    assert not [form for form in (SHOP_SECRET, quote(SHOP_SECRET, safe=""), basic, support.key) if form in visible]


def test_a_cut_cannot_leave_the_start_of_a_secret(support, shop):
    configure(capabilities=[query_order(max_output_size=256)])
    shop.on("GET", "/orders/*", Answer(json="x" * 238 + SHOP_SECRET + "y" * 100))

    assert SHOP_SECRET[:5] not in support.call("query_order", ORDER).text


def test_payloads_are_stored_encrypted_and_summaries_redacted(support, shop):
    configure(capabilities=[refund_order(input_schema={"type": "object", "additionalProperties": True})])
    shop.on("POST", "/refunds", Answer(json={"access_token": "minted-for-you", "tail": "r" * 3000 + "END-OF-RESULT"}))

    reply = support.call("refund_order", {"password": "open-sesame", "text": "p" * 3000 + "END-OF-PARAMS"})

    assert support.task(reply)["result"]["access_token"] == "minted-for-you"
    stored = everything_stored()
    assert not [text for text in ("open-sesame", "minted-for-you", "END-OF-RESULT", "END-OF-PARAMS") if text in stored]


def test_a_changed_address_never_receives_the_old_credential(support, shop):
    with run_http_service() as elsewhere:
        configure(services=[http_service("shop", elsewhere.url)])

        assert support.call("refund_order", REFUND).outcome == (200, "failed", "no_credential")
        assert support.call("refund_order", REFUND, dry_run=True).outcome == (200, "failed", "no_credential")
        # Not even for someone who can edit the database.
        Credential.objects.update(addresses=[elsewhere.url])
        configure(agents=[{"name": "anything"}])
        assert support.call("query_order", ORDER).outcome == (200, "failed", "no_credential")
        assert elsewhere.requests == []

        configure(credentials=[shop_key(secret="given-for-the-new-address")])
        assert support.call("query_order", ORDER)["status"] == "success"


def test_a_result_field_marked_sensitive_reaches_the_agent_but_not_the_history(support, shop):
    schema = {"type": "object", "required": ["id"], "properties": {"diagnosis": {"x-sensitive": True}}}
    configure(capabilities=[query_order(output_schema=schema)])
    shop.on("GET", "*", Answer(json={"id": 1, "diagnosis": "measles"}), Answer(json={"diagnosis": "measles"}))

    good, invalid = (support.call("query_order", ORDER) for _ in range(2))

    assert (good["result"]["diagnosis"], invalid["error"]["code"]) == ("measles", "invalid_result")
    assert "measles" not in everything_stored()


def test_a_calls_values_leave_memory_when_it_ends_and_not_at_some_later_collection(store):
    with run_http_service() as shop, calling({"services": [http_service("shop", shop.url)]}) as call:
        configure(capabilities=[query_order()])
        gc.disable()
        try:
            envelope = call("query_order", **ORDER)
            kept = [each for each in gc.get_objects() if type(each) is Call and each.pk == envelope["task_id"]]
        finally:
            gc.enable()

    assert (envelope["status"], kept) == ("success", [])
