import pytest

from audit.models import Entry
from reach_base.redaction.secrets import MASK
from registry.models import Capability
from routing.calls.interventions import open_payload
from tests.support.cast import configure, grant, http_service, person, query_order, refund_order
from tests.support.history import database_dump, stored_in_clear
from tests.support.http_service import Answer

TARGET = "the-savings-account"
SCHEMA = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}, "payees": {"type": "array", "items": {"$ref": "#/$defs/Payee"}}},
    "$defs": {"Payee": {"type": "object", "properties": {"target": {"type": "string", "x-sensitive": True}}}},
}
PARAMS = {"order_id": "SF100200300400", "payees": [{"target": TARGET, "note": "电话13800138000"}]}


@pytest.fixture(autouse=True)
def _marked(shop):
    configure(capabilities=[refund_order(input_schema=SCHEMA)])


@pytest.mark.parametrize("status", [200, 422])
def test_the_agent_and_service_see_what_the_history_does_not(support, shop, status):
    shop.on("POST", "/refunds", Answer(status=status, json={"said": f"paid to {TARGET}"}))

    reply = support.call("refund_order", PARAMS)

    assert TARGET in reply.text and shop.requests[0].json() == PARAMS
    shown = Entry.objects.get(kind="call").summary["params"]
    assert shown == PARAMS | {"payees": [{"target": MASK, "note": f"电话{MASK}"}]}
    assert TARGET not in stored_in_clear()


@pytest.mark.parametrize(
    ("name", "params", "options"),
    [
        ("refund_order", PARAMS | {"order_id": 1}, {}),
        ("refund_order", {"target": TARGET}, {}),
        ("refund_ordr", PARAMS, {}),
        ("refund_order", PARAMS, {"dry_run": True}),
    ],
)
def test_refusals_and_dry_runs_are_redacted_too(support, name, params, options):
    support.call(name, params, **options)

    assert MASK in str(Entry.objects.get(capability=name).summary) and TARGET not in stored_in_clear()


def test_bank_and_identity_details_are_redacted_without_being_marked(support, shop):
    details = {
        "iban": "zq-1",
        "bank_account": {"number": 31926819},
        "passport_no": "zq-3",
        "security_answer": "zq-4",
        "dob": "1970-02-03",
    }
    shop.on("GET", "/orders/*", Answer(json={"status": "paid", "payer": details}))

    assert support.call("query_order", {"order_id": "A1"})["result"]["payer"] == details

    shown = Entry.objects.get(kind="call").summary["result"]
    assert shown == {"status": "paid", "payer": dict.fromkeys(details, MASK)}


def test_an_approvers_reason_is_encrypted(support, ask, approver):
    approver().decide(ask(), False, reason="They are in hospital")

    assert "hospital" in stored_in_clear() and "hospital" not in database_dump()


def test_a_call_is_redacted_by_the_schema_it_was_made_under(support, ask):
    waiting = ask(PARAMS, input_schema=SCHEMA)
    configure(delete=[Capability.objects.get(name="refund_order")])

    assert support.cancel(waiting)["status"] == "cancelled"
    assert TARGET not in stored_in_clear()


def test_the_reasons_that_people_give_do_not_repeat_a_sensitive_value(support, ask, approver):
    waiting = ask(PARAMS, input_schema=SCHEMA)

    approver().decide(waiting, False, reason=f"{TARGET} is not theirs")
    open_payload(person("aud", "auditor"), waiting["task_id"], f"{TARGET} is not theirs")

    notes = [entry.summary["note"] for entry in Entry.objects.filter(kind__in=["vote", "payload"])]
    assert notes == [f"{MASK} is not theirs"] * 2 and TARGET not in stored_in_clear()


def fall_back(shop, answer, granted=True, **primary):
    route = {"service": "depot", "method": "GET", "path": "/copies/{order_id}"}
    unmarked = {"type": "object", "required": ["order_id"], "properties": {"order_id": {"type": "string"}}}
    configure(
        services=[http_service("depot", shop.url)],
        grants=[grant(resource="depot/*")] if granted else [],
        capabilities=[
            query_order(name="copy", input_schema=unmarked, endpoint_config=route),
            query_order(retries=0, fallback={"capability": "copy"}, **primary),
        ],
    )
    shop.on("GET", "/orders/*", Answer(status=500))
    shop.on("GET", "/copies/*", answer)


@pytest.mark.parametrize(("status", "granted"), [(200, True), (409, True), (200, False)])
def test_a_fallback_records_nothing_that_its_primary_hides(support, shop, status, granted):
    schema = {
        "type": "object",
        "required": ["order_id"],
        "properties": {"order_id": {}, "target": {"x-sensitive": True}},
    }
    fall_back(shop, Answer(status=status, json={"phone": "ext-77"}), granted, input_schema=schema, mask=["phone"])

    support.call("query_order", {"order_id": "A1", "target": TARGET})

    assert Entry.objects.get(capability="copy").summary["params"] == {"order_id": "A1", "target": MASK}
    assert TARGET not in stored_in_clear() and "ext-77" not in stored_in_clear()


def test_a_fallbacks_result_is_recorded_only_under_the_service_that_gave_it(support, shop):
    fall_back(shop, Answer(json={"shelf": 7}))

    reply = support.call("query_order", {"order_id": "A1"})

    primary, other = (Entry.objects.get(kind="call", service=name) for name in ("shop", "depot"))
    assert reply["result"] == other.summary["result"] == {"shelf": 7}
    assert primary.summary == {"params": {"order_id": "A1"}, "answered_by_task": other.task_id}
