"""Every accepted call ends, and no write is sent twice, whether the processes are killed or asked to stop."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support import cast
from tests.support.payments import hold_requests, open_shop, paid_orders, pay
from tests.support.programs import listening, wait_until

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


def test_sigterm_answers_long_polls_finishes_calls_in_flight_and_keeps_the_queue(installation, service):
    installation.variables |= {"REACH_WORKER_THREADS": "1", "REACH_INLINE": "true"}
    api, held = open_shop(installation, service), hold_requests(service)
    installation.start()
    running = pay(api, "running", background=True)
    held.wait_for(1)
    queued = pay(api, "queued", background=True)
    held_later = hold_requests(service)
    with ThreadPoolExecutor() as callers:
        poll = callers.submit(api.task, running, wait=55)
        waiting = callers.submit(pay, api, "waiting")
        held_later.wait_for(1)

        processes = [program.process for program in installation.programs.values()]
        for process in processes:
            process.terminate()
        # The service still holds both payments, so only the shutdown can have ended this poll.
        assert poll.result(20).outcome == (202, "running", None)
        wait_until(lambda: not listening(installation.port), what="the port to close")
        assert installation.programs["server"].process.poll() is None
        held_later.release()
        assert waiting.result(20).outcome == (200, "success", None)
    # Nothing shows from outside that a worker has stopped taking calls.
    time.sleep(2)
    held.release()

    assert [process.wait(20) for process in processes] == [0] * len(processes), installation.logs()
    assert statuses(installation) == {"running": "success", "waiting": "success", "queued": "queued"}
    assert installation.rows("SELECT name FROM calls_process") == []
    restart_and_settle(installation)
    assert api.task(queued)["status"] == "success"
    assert paid_orders(service) == ["queued", "running", "waiting"]
    assert "Traceback" not in installation.logs()
