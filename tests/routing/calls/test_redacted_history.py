import pytest

from audit.models import Entry
from reach_base.redaction import MASK
from registry.models import Capability
from tests.support.cast import configure, refund_order
from tests.support.history import stored_in_clear
from tests.support.http_service import Answer

IBAN = "DE-savings-account"
SCHEMA = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}, "payees": {"type": "array", "items": {"$ref": "#/$defs/Payee"}}},
    "$defs": {"Payee": {"type": "object", "properties": {"iban": {"type": "string", "x-sensitive": True}}}},
}
PARAMS = {"order_id": "SF100200300400", "payees": [{"iban": IBAN, "note": "电话13800138000"}]}


@pytest.fixture(autouse=True)
def _marked(shop):
    configure(capabilities=[refund_order(input_schema=SCHEMA)])


@pytest.mark.parametrize("status", [200, 422])
def test_the_agent_and_service_see_what_the_history_does_not(support, shop, status):
    shop.on("POST", "/refunds", Answer(status=status, json={"said": f"paid to {IBAN}"}))

    reply = support.call("refund_order", PARAMS)

    assert IBAN in reply.text and shop.requests[0].json() == PARAMS
    shown = Entry.objects.get(kind="call").summary["params"]
    assert shown == PARAMS | {"payees": [{"iban": MASK, "note": f"电话{MASK}"}]}
    assert IBAN not in stored_in_clear()


@pytest.mark.parametrize(
    ("name", "params", "options"),
    [
        ("refund_order", PARAMS | {"order_id": 1}, {}),
        ("refund_order", {"iban": IBAN}, {}),
        ("refund_ordr", PARAMS, {}),
        ("refund_order", PARAMS, {"dry_run": True}),
    ],
)
def test_refusals_and_dry_runs_are_redacted_too(support, name, params, options):
    support.call(name, params, **options)

    assert MASK in str(Entry.objects.get(capability=name).summary) and IBAN not in stored_in_clear()


def test_a_call_is_redacted_by_the_schema_it_was_made_under(support, ask):
    waiting = ask(PARAMS, input_schema=SCHEMA)
    configure(delete=[Capability.objects.get(name="refund_order")])

    assert support.cancel(waiting)["status"] == "cancelled"
    assert IBAN not in stored_in_clear()
