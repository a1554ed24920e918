"""How much the database grows with each call, for docs/capacity.md."""

import secrets
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from tests.support.http_service import Answer, run_http_service
from tests.support.installation import Installation, new_store
from tests.support.programs import wait_until

CALLS = 1000
RESULT_BYTES = (200, 10_000)
_SQLITE_SIZES = "SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) GROUP BY 1"
_POSTGRES_SIZES = "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"
_IS_INDEXED = """SELECT (SELECT count(*) FROM audit_entry WHERE position IS NULL) = 0
    AND (SELECT max(position) FROM audit_entry) = (SELECT min(position) FROM audit_follower)"""


def manifest(url):
    fields = {"order_id": {"type": "string"}, "amount": {"type": "number"}, "note": {"type": "string"}}
    route = {"service": "shop", "method": "POST", "path": "/refunds"}
    refund = {"name": "refund", "input_schema": {"type": "object", "properties": fields}, "endpoint_config": route}
    return {
        "services": [{"name": "shop", "adapter": "http", "config": {"base_url": url}}],
        "capabilities": [refund],
        "agents": [{"name": "agent"}],
        "grants": [{"subject": "agent", "action": "write", "resource": "shop/*"}],
    }


def refund(client, number):
    params = {"order_id": f"A{number}", "amount": 19.99, "note": "The parcel arrived damaged"}
    call = {"capability": "refund", "params": params, "request_id": str(uuid.uuid4())}
    reply = client.post("/v1/call", json=call | {"context": {"user_id": f"user-{number % 50}"}}).json()
    assert reply["status"] == "success", reply


def sizes(gateway):
    """Of the calls' tables and of the history's, each with its indexes."""
    wait_until(lambda: gateway.rows(_IS_INDEXED)[0][0], 120, "the history to be indexed")
    tables = gateway.rows(_POSTGRES_SIZES if gateway.store.postgres else _SQLITE_SIZES)
    return [sum(size for name, size in tables if name.startswith(prefix)) for prefix in ("calls_", "audit_")]


def measure(database, folder, shop):
    with new_store(folder / "home", database == "PostgreSQL") as store, Installation(store, folder) as gateway:
        gateway.variables["REACH_INLINE"] = "true"
        gateway.apply(manifest(shop.url))
        login = {"Authorization": f"Bearer {gateway.key('agent')}"}
        gateway.start_server()
        with httpx.Client(base_url=gateway.url, headers=login, trust_env=False, timeout=60) as client:
            for size in RESULT_BYTES:
                shop.on("POST", "*", Answer(json={"receipt": secrets.token_urlsafe(size)[:size]}))
                before = sizes(gateway)
                with ThreadPoolExecutor(8) as callers:
                    list(callers.map(refund, [client] * CALLS, range(CALLS)))
                call, history = ((now - then) / CALLS / 1000 for then, now in zip(before, sizes(gateway), strict=True))
                print(f"| {database} | {size:,} bytes | {call:.1f} KB | {history:.1f} KB |", flush=True)


if __name__ == "__main__":
    print("| Database | Result | The call and its payload | Its history entry and index |\n|---|--:|--:|--:|")
    for database in ("SQLite", "PostgreSQL"):
        with tempfile.TemporaryDirectory() as folder, run_http_service() as shop:
            measure(database, Path(folder), shop)
