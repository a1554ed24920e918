"""Delivery by real processes, through crashes and a new master key."""

from tests.support.http_service import HANG, Answer
from tests.support.installation import master_key
from tests.support.programs import wait_until
from tests.support.receivers import PATHS, SECRET, TOKEN, run_vendors

NOTIFY = """
from reach_site.store import open_store
from reach_base.messages import Message
from registry.channels import notify
open_store()
notify("approval.requested", Message("Approve refund_order"))
"""


def test_a_message_survives_rotation_kill_and_the_loss_of_redis(installation):
    with run_vendors() as vendors:
        vendors.on("POST", "*", HANG, Answer(status=204))
        hook = {"name": "hook", "type": "webhook", "url_env": "HOOK_URL", "secret_env": "HOOK_SECRET"}
        installation.apply({"channels": [hook]}, HOOK_URL=vendors.url + PATHS["webhook"], HOOK_SECRET=SECRET)
        installation.run("shell", "-c", NOTIFY)

        [[before]] = installation.rows("SELECT sealed_secrets FROM registry_channel")
        if old := installation.variables.get("REACH_MASTER_KEYS"):
            installation.variables["REACH_MASTER_KEYS"] = f"{master_key()},{old}"
        installation.run("rotate-keys")
        [[after]] = installation.rows("SELECT sealed_secrets FROM registry_channel")
        assert before[:4] != after[:4]  # The id of the data key.

        installation.start_server()
        wait_until(lambda: vendors.requests)
        installation.kill()
        if installation.store.redis:
            installation.store.redis.program.kill()
        # As if the dead process's lease had run out.
        installation.rows("UPDATE audit_lane SET free_at = '2020-01-01 00:00:00' RETURNING 1")
        installation.spawn("server", "serve", "--port", installation.port)
        wait_until(lambda: installation.rows("SELECT state, attempts FROM audit_delivery") == [("success", 2)])

    assert len({request.headers["webhook-id"] for request in vendors.requests}) == 1
    assert TOKEN not in installation.logs()
