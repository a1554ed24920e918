"""A registry in which calls succeed, wait, fail and stay unknown, so that generated requests get past the gate."""

import base64

from tests.support.cast import grant, http_service, query_order, refund_order, shop_key
from tests.support.http_service import Answer

CALLBACK_SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
ANY_PARAMETERS = {"type": "object", "additionalProperties": True}
STEPS = [
    {"id": "order", "capability": "query_order", "params": {"order_id": "A1"}},
    {"id": "refund", "capability": "refund_order", "params": {"order_id": "${order.order_id}", "amount": 5}},
]
# Each name with parameters that fit it.
CALLS = {
    "query_order": {"order_id": "A1"},
    "list_orders": {},
    "find_coupon": {},
    "add_note": {},
    "refund_order": {"order_id": "A1", "amount": 25},
    "pay_claim": {},
    "wipe_shop": {},
    "settle_order": {},
}


def script(shop):
    shop.on("GET", "/orders/*", Answer(json={"order_id": "A1", "status": "shipped"}))
    shop.on("GET", "/orders", Answer(json=[{"order_id": f"A{number}"} for number in range(200)]))
    shop.on("GET", "/coupons", Answer(status=404, json={"error": "no such coupon"}))
    # A 408 leaves a write `unknown`.
    shop.on("POST", "/claims", Answer(status=408, body=b"\x00\xff"))


def _tool(name, method, path, service="shop", **more):
    route = {"service": service, "method": method, "path": path}
    described = {"name": name, "description": name.replace("_", " "), "input_schema": ANY_PARAMETERS}
    return described | {"endpoint_config": route, "retries": 0} | more


def manifest(url):
    callbacks = {"callback_urls": [f"{url}/callback"], "callback_secret": CALLBACK_SECRET}
    return {
        "teams": [{"name": "care", "members": ["olga"]}],
        # The insurer's failures open a breaker, which must not be the shop's.
        "services": [http_service("shop", url, team="care"), http_service("insurer", url)],
        "credentials": [shop_key()],
        "capabilities": [
            query_order(triggers=[{"pattern": "where is order (?P<order_id>A[0-9]+)"}], tags=["order"], cost=1),
            refund_order(requires_approval=True, triggers=[{"pattern": "refund (?P<order_id>A1) by (?P<amount>5)"}]),
            _tool("list_orders", "GET", "/orders", max_output_size=1024),
            _tool("find_coupon", "GET", "/coupons"),
            _tool("add_note", "POST", "/notes"),
            _tool("pay_claim", "POST", "/claims", "insurer"),
            _tool("file_claim", "POST", "/notes", requires_approval=True),
            _tool("wipe_shop", "POST", "/wipe"),
        ],
        "workflows": [{"name": "settle_order", "description": "Refund an order.", "steps": STEPS}],
        "agents": [{"name": "support"} | callbacks],
        "grants": [grant(resource="*/*"), grant(action="execute", resource="workflow/*")],
        "rules": [{"name": "never", "capability": "wipe_shop", "when": "true", "effect": "deny"}],
    }


def spare_entries(url):
    """A valid entry for each section, which the calls above do not depend on."""
    return {
        "teams": {"name": "spare"},
        "services": http_service("spare", url),
        "credentials": shop_key(name="spare", access="read"),
        "channels": {"name": "spare", "type": "webhook", "url": f"{url}/channel", "secret": CALLBACK_SECRET},
        "capabilities": _tool("spare", "GET", "/spare"),
        "workflows": {"name": "spare_flow", "steps": STEPS},
        "agents": {"name": "spare"},
        "end_users": {"user_id": "spare"},
        "grants": grant(action="read", resource="shop/find_coupon"),
        "rules": {"name": "spare", "capability": "wipe_shop", "when": "false", "effect": "deny"},
        "schedules": {"name": "spare", "agent": "support", "capability": "find_coupon", "interval_sec": 86400},
    }
