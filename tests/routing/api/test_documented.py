"""Every code sample of docs/api.md."""

from reach_base import exact_json
from tests.support.cast import REFUND
from tests.support.http_service import RESET, Answer
from tests.support.samples import assert_like, run_sample, samples


def test_the_call_gets_the_envelope_and_the_command_resolves_an_unknown_write(gateway, support, shop, approver):
    call, envelope, resolve = samples("api.md", "json", "json", "sh")
    shop.on("GET", "/orders/A1001", Answer(json={"status": "shipped"}))
    shop.on("POST", "/refunds", RESET)

    assert_like(exact_json.loads(envelope), support.post("/v1/call", call.encode()))

    unknown = support.call("refund_order", REFUND)
    printed = run_sample(
        "sh", "-c", resolve, URL=gateway.url, TASK=unknown["task_id"], PERSON_KEY=approver("ada", "admin").key
    )
    assert exact_json.loads(printed)["meta"]["resolution"] == "not_applied"
