"""A real ENOSPC, on a small tmpfs that holds the embedded store or PostgreSQL's tables."""

import errno
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from reach_base import exact_json
from tests.support import cast
from tests.support.http_service import Answer
from tests.support.mcp import Mcp
from tests.support.outages import history_of, open_full_shop, readiness
from tests.support.payments import hold_requests, paid_orders, pay
from tests.support.programs import UNPRIVILEGED, find_program, unprivileged_folder, wait_until

DISK_MB = 48
# Larger than the free space that SQLite's log or PostgreSQL's pages may have left, even when compressed.
LARGE = Answer(json={"receipt": os.urandom(3 * 2**20).hex()})


@pytest.fixture
def disk():
    with unprivileged_folder() as folder:
        options = f"size={DISK_MB}m,mode=700"
        if subprocess.run([find_program("mount"), "-t", "tmpfs", "-o", options, "tmpfs", folder]).returncode:
            pytest.skip("this user may not mount a tmpfs")
        try:
            if UNPRIVILEGED:
                shutil.chown(folder, UNPRIVILEGED["user"])
            yield folder
        finally:
            subprocess.run([find_program("umount"), "--lazy", folder], check=True)


@contextmanager
def filled(disk):
    assert shutil.disk_usage(disk).total == DISK_MB * 2**20
    with open(disk / "ballast", "wb", buffering=0) as ballast, pytest.raises(OSError) as full:
        for _ in range(DISK_MB + 1):
            ballast.write(bytes(2**20))
    assert full.value.errno == errno.ENOSPC
    try:
        yield
    finally:
        (disk / "ballast").unlink()


@pytest.fixture(params=["embedded", "cluster"])
def on_disk(disk, request):
    installation = request.getfixturevalue(request.param)
    installation.variables |= {"REACH_INLINE": "true", "REACH_LEASE_SECONDS": "3"}
    if postgres := installation.store.postgres:
        (disk / "tables").mkdir(mode=0o700)
        shutil.chown(disk / "tables", disk.owner())
        with postgres.connect() as connection:
            connection.execute(f"CREATE TABLESPACE small LOCATION '{disk}/tables'")
            connection.execute("CREATE DATABASE small TABLESPACE small")
        installation.variables["DATABASE_URL"] = installation.store.variables["DATABASE_URL"] = postgres.url("small")
    else:
        installation.variables["REACH_HOME"] = str(disk / "home")
    return installation


def test_on_a_full_disk_nothing_is_sent_unrecorded_and_no_answer_is_lost(on_disk, disk, service):
    api, _ = open_full_shop(on_disk, service)
    server, held = on_disk.start_server(), hold_requests(service, LARGE)
    api.http.timeout, replies = 180, {}
    with ThreadPoolExecutor() as callers:
        caught = callers.submit(pay, api, "caught")
        held.wait_for(1)
        service.on("*", "*", Answer(json={"ok": True}))

        with filled(disk):
            held.release()
            server.wait_for(lambda: "is kept in memory" in server.output())
            # What still fits into space that the store already has is accepted.
            for order in (f"order-{n}" for n in range(1000)):
                replies[order] = pay(api, order)
                if replies[order].http == 503:
                    break
            assert replies.pop(order).outcome == (503, "failed", "store_unavailable")
            large = {"order_id": os.urandom(200_000).hex(), "amount": 25}
            assert Mcp(api.http.base_url, api.key).call("refund_order", large)["error"]["code"] == "store_unavailable"
            assert paid_orders(service) == sorted(["caught", *replies])

            assert readiness(api) == (503, "unavailable", "full", "ok")
            assert "PROBLEM The store's disk is full" in on_disk.run("doctor", check=False).stdout
            assert "Traceback" not in on_disk.refuses("apply", _large_manifest(on_disk))
            assert pay(api, "caught").outcome == (202, "running", None)

    wait_until(lambda: readiness(api) == (200, "ok", "ok", "ok"))
    assert api.finished(caught.result())["status"] == "success"
    # The process forgets a kept answer just after it has stored it.
    wait_until(lambda: replies.update({order: pay(api, order)}) or replies[order].http != 503)
    replies["caught"] = caught.result()
    assert {api.finished(reply)["status"] for reply in replies.values()} == {"success"}
    assert all(history_of(on_disk, reply) == [("call", "success")] for reply in (replies["caught"], replies[order]))
    assert paid_orders(service) == sorted(replies)
    assert "are intact" in on_disk.run("audit", "verify").stdout
    assert server.process.poll() is None


def test_a_command_that_cannot_open_the_store_names_the_full_disk(disk, embedded):
    embedded.variables["REACH_HOME"] = str(disk / "home")
    embedded.apply({"agents": [{"name": "support"}]})

    with filled(disk):
        assert "disk is full" in (done := embedded.run("doctor", check=False)).stdout + done.stderr
        assert done.returncode

    assert embedded.key("support")


def _large_manifest(installation):
    path = installation.folder / "large.json"
    tools = [cast.query_order(name=f"tool_{n}", description=os.urandom(400).hex()) for n in range(100)]
    path.write_bytes(exact_json.dumps({"capabilities": tools}))
    return path
