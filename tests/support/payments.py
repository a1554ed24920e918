"""Payments that can be told apart, and a service that holds them until the test lets go."""

from tests.support import cast
from tests.support.api import Api
from tests.support.holding import Held


def open_shop(installation, service):
    """Register the service, with time enough to hold its calls, and give the agent's API."""
    reserve = cast.refund_order(name="reserve", idempotent=True)
    reserve["endpoint_config"]["path"] = "/reservations"
    patient = [entry | {"timeout_ms": 120_000} for entry in (cast.query_order(), cast.refund_order(), reserve)]
    installation.apply(cast.shop_manifest(service.url) | {"capabilities": patient})
    return Api(installation.url, installation.key("support"))


def pay(api, order, **options):
    return api.call("refund_order", {"order_id": order, "amount": 25}, request_id=order, **options)


def paid_orders(service):
    """Sorted, with a repeat for every payment that arrived twice."""
    return sorted(request.json()["order_id"] for request in service.requests if request.path == "/refunds")


def hold_requests(service, answer=None):
    """Every request from now on waits until what this returns is released."""
    held = Held(answer)
    service.on("*", "*", held)
    return held
