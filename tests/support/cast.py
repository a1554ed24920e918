"""The familiar cast: a shop with a read and a payment, an agent that may use both, and one that may not."""

from registry.access.keys import create_key
from registry.access.people import save_person
from registry.changes import apply_changes
from registry.manifests.files import items_of
from registry.models import Agent
from registry.roles import Author

HOST = Author.host()
SHOP_SECRET = "sk-shop/9f8e+7d6c5b4a"
ORDER = {"order_id": "A1"}
REFUND = {"order_id": "A1", "amount": 25}


def query_order(**changes):
    return {
        "name": "query_order",
        "description": "Status of one order.",
        "input_schema": {
            "type": "object",
            "required": ["order_id"],
            "properties": {"order_id": {"type": "string"}},
        },
        "endpoint_config": {"service": "shop", "method": "GET", "path": "/orders/{order_id}"},
    } | changes


def refund_order(**changes):
    return {
        "name": "refund_order",
        "description": "Pay an order's money back.",
        "input_schema": {
            "type": "object",
            "required": ["order_id", "amount"],
            "properties": {"order_id": {"type": "string"}, "amount": {"type": "number"}},
        },
        "endpoint_config": {"service": "shop", "method": "POST", "path": "/refunds"},
    } | changes


def http_service(name, url, **changes):
    return {"name": name, "adapter": "http", "config": {"base_url": url}} | changes


def shop_key(**changes):
    key = {"name": "shop-key", "service": "shop", "type": "api_key", "secret": SHOP_SECRET}
    return key | {"config": {"name": "X-API-Key"}} | changes


def grant(subject="support", action="*", resource="shop/*", **changes):
    return {"subject": subject, "action": action, "resource": resource} | changes


def shop_manifest(url):
    return {
        "services": [http_service("shop", url)],
        "credentials": [shop_key()],
        "capabilities": [query_order(), refund_order()],
        "agents": [{"name": "support", "type": "assistant"}, {"name": "stranger"}],
        "grants": [grant()],
    }


def configure(author=HOST, *, delete=(), **sections):
    """Write manifest sections to the tests' own store."""
    return apply_changes(author, list(items_of(sections)), delete=delete)


def agent_key(name):
    return create_key(HOST, Agent.objects.get(name=name))


def person(name, *roles):
    return save_person(HOST, name, roles=roles)
