"""Every accepted call ends, and no write is sent twice, when every process is killed."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support import cast
from tests.support.payments import hold_requests, open_shop, paid_orders, pay
from tests.support.programs import wait_until

RECOVERY_SECONDS = 30


def statuses(installation):
    return dict(installation.rows("SELECT request_id, status FROM calls_call"))


def restart_and_settle(installation):
    restarted = time.monotonic()
    installation.start()
    unfinished = "SELECT 1 FROM calls_call WHERE finished_at IS NULL"
    left = RECOVERY_SECONDS - (time.monotonic() - restarted)
    wait_until(lambda: not installation.rows(unfinished), left, "every call to end")


def test_after_sigkill_every_payment_ends_and_none_is_sent_twice(installation, service):
    waiting, background, queued = ([f"{kind}-{n}" for n in range(3)] for kind in ("waiting", "background", "queued"))
    in_flight = waiting + background
    # Just enough threads for those in flight. An embedded server runs a waiting caller's call on its own thread.
    installation.variables["REACH_WORKER_THREADS"] = str(len(in_flight if installation.store.redis else background))
    api, held = open_shop(installation, service), hold_requests(service)
    installation.start()
    with ThreadPoolExecutor() as callers:
        cut_off = [callers.submit(pay, api, order) for order in waiting]
        assert {pay(api, order, background=True).http for order in background} == {202}
        held.wait_for(len(in_flight))
        assert {pay(api, order, background=True).http for order in queued} == {202}
        assert statuses(installation) == dict.fromkeys(in_flight, "running") | dict.fromkeys(queued, "queued")

        installation.kill()
    assert all(isinstance(caller.exception(), httpx.TransportError) for caller in cut_off)
    held.release()
    restart_and_settle(installation)

    expected = dict.fromkeys(in_flight, "unknown") | dict.fromkeys(queued, "success")
    assert statuses(installation) == expected
    entries = installation.rows("SELECT request_id, status FROM audit_entry WHERE kind = 'call'")
    assert sorted(entries) == sorted(expected.items())
    alerts = installation.rows("SELECT request_id, kind FROM audit_alert JOIN calls_call USING (task_id)")
    assert sorted(alerts) == [(order, "unknown_outcome") for order in sorted(in_flight)]
    # A caller that was cut off tries again, with the same id or with a new one.
    again = pay(api, waiting[0])
    assert (again["status"], again["error"]["side_effect"]) == ("unknown", "unknown")
    assert api.call("refund_order", {"order_id": waiting[0], "amount": 25}).outcome[2] == "duplicate_write"
    assert paid_orders(service) == sorted(expected)
    assert "Traceback" not in installation.logs()


def test_after_sigkill_a_read_and_an_idempotent_write_run_again(installation, service):
    installation.variables["REACH_LEASE_SECONDS"] = "3"
    api, held = open_shop(installation, service), hold_requests(service)
    installation.start()
    read, write = (
        api.call("query_order", cast.ORDER, background=True),
        api.call("reserve", cast.REFUND, background=True),
    )
    held.wait_for(2)

    installation.kill()
    held.release()
    restart_and_settle(installation)

    assert api.task(read)["status"] == api.task(write)["status"] == "success"
    assert sorted(request.method for request in service.requests) == ["GET", "GET", "POST", "POST"]
    keys = [request.headers["Idempotency-Key"] for request in service.requests if request.method == "POST"]
    assert keys == [f'"{write["task_id"]}"'] * 2
    assert installation.rows("SELECT kind FROM audit_alert") == []
