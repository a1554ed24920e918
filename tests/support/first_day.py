"""Sets the shop up in one process, and prints its keys. Run with `reach shell`, given REACH_TEST_SHOP."""

import json
import os
from datetime import timedelta

from django.contrib.sessions.backends.db import SessionStore
from django.utils import timezone

from reach_site.store import open_store
from registry.access.keys import create_key
from registry.accounts.models import Authenticator
from registry.models import Agent, HeldUpload
from tests.support import cast
from tests.support.flows import step, tool, undo, workflow

open_store()
manifest = cast.shop_manifest(os.environ["REACH_TEST_SHOP"])
manifest["capabilities"] = [
    cast.query_order(timeout_ms=120_000),
    cast.refund_order(timeout_ms=120_000),
    *map(tool, ("reserve", "ship", "undo")),
    tool("held", requires_approval=True),
    tool("later", idempotent=True, retries=0, retry_later_sec=[3600]),
]
manifest["workflows"] = [
    workflow(
        step("reserve", compensate=undo()),
        step("held", params={"of": "run"}, needs=["reserve"]),
        step("ship", needs=["held"]),
    )
]
manifest["grants"].append(cast.grant(resource="workflow/*", action="execute"))
far_month = (timezone.now().month + 5) % 12 + 1
manifest["schedules"] = [{"name": "yearly", "cron": f"0 0 1 {far_month} *", "agent": "support", "capability": "ship"}]
cast.configure(**manifest)
cast.configure(agents=[{"name": "deleted"}])
cast.configure(delete=[Agent.objects.get(name="deleted")])

admin = cast.person("ada", "admin")
# The kinds of column that nothing else here fills.
SessionStore().create()
HeldUpload.objects.create(person=admin, sealed=bytes(range(256)), expires_at=timezone.now() + timedelta(days=1))
Authenticator.objects.create(person=admin, sealed_secret=b"", last_step=2**62, recovery_digests=["a\\b", "é"])
print(json.dumps({"support": cast.agent_key("support"), "admin": create_key(cast.HOST, admin)}))
