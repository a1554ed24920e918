"""Every code sample of docs/workflows.md."""

from reach_base import exact_yaml
from tests.support.cast import configure
from tests.support.http_service import Answer
from tests.support.samples import samples


def test_the_workflow_and_the_plan_refund_the_orders_total(support, shop):
    manifest, plan = samples("workflows.md", "yaml", "json")
    shop.on("GET", "/orders/A1001", Answer(json={"status": "shipped", "total": 25}))
    configure(**exact_yaml.load_all(manifest.encode())[0])
    refund = {"order_id": "A1001", "amount": 25}

    assert support.call("refund_if_shipped", {"order_id": "A1001"})["result"] == {"status": "shipped", "refund": refund}
    assert support.post("/v1/plans", plan.encode())["result"] == {"refund": refund}
