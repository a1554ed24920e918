"""A shop with a payment that needs approval and a workflow, for an installation that is about to be disturbed."""

from tests.support import cast
from tests.support.api import Api
from tests.support.flows import step, workflow

PATIENT = {"timeout_ms": 120_000}


def open_full_shop(installation, service):
    """Gives the API as the agent and as an admin. `refund_twice` refunds its order's `-1` and then its `-2`."""
    steps = [
        step(f"part_{n}", "refund_order", {"order_id": f"${{input.order_id}}-{n}", "amount": 25}, needs=needs)
        for n, needs in ((1, []), (2, ["part_1"]))
    ]
    approved = cast.refund_order(name="approved_refund", requires_approval=True)
    installation.apply(
        cast.shop_manifest(service.url)
        | {
            "capabilities": [entry | PATIENT for entry in (cast.query_order(), cast.refund_order(), approved)],
            "workflows": [workflow(*steps, name="refund_twice", **PATIENT)],
            "grants": [cast.grant(resource="*/*")],
        }
    )
    installation.run("user", "ann", "--role", "admin")
    keys = installation.key("support"), installation.run("key", "--user", "ann").stdout.strip()
    return [Api(installation.url, key) for key in keys]


def readiness(api):
    ready = api.get("/readyz")
    return ready.http, ready["status"], ready["database"], ready["broker"]


def history_of(installation, reply):
    return installation.rows(f"SELECT kind, status FROM audit_entry WHERE task_id = '{reply['task_id']}' ORDER BY id")
