"""SIGTERM lets every call in flight finish and tells its caller, whichever way it came in."""

import time
from concurrent.futures import ThreadPoolExecutor
from subprocess import TimeoutExpired

import pytest
from websockets.exceptions import ConnectionClosed

from tests.support import cast
from tests.support.mcp import Mcp
from tests.support.outages import open_full_shop
from tests.support.payments import hold_requests, open_shop, paid_orders, pay
from tests.support.programs import listening, wait_until
from tests.support.sockets import open_socket


def refund(order):
    return {"order_id": order, "amount": 25}


def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        socket.next("nothing")
    return closed.value.rcvd.code


@pytest.mark.parametrize(("store", "options"), [("embedded", []), ("cluster", ["--workers", 2])])
def test_sigterm_finishes_calls_in_flight_and_keeps_the_rest_for_the_next_start(request, service, store, options):
    installation = request.getfixturevalue(store)
    installation.variables |= {"REACH_WORKER_THREADS": "2", "REACH_INLINE": "true"}
    (api, _), at_worker = open_full_shop(installation, service), hold_requests(service)
    installation.start(*options)
    if options:
        servers = "SELECT 1 FROM calls_process WHERE role = 'server'"
        installation.programs["server"].wait_for(lambda: len(installation.rows(servers)) == 2)
    processes = [program.process for program in installation.programs.values()]

    with (
        ThreadPoolExecutor(8) as callers,
        open_socket(installation.url, api.key) as busy,
        open_socket(installation.url, api.key) as idle,
    ):
        background = pay(api, "background", background=True)
        run = callers.submit(api.call, "refund_twice", refund("run"), request_id="run")
        at_worker.wait_for(2)
        queued, at_server = pay(api, "queued", background=True), hold_requests(service)
        poll = callers.submit(api.task, background, wait=55)
        assert idle.ask("watch", task_id=background["task_id"])["status"] == "running"
        by_rest = callers.submit(pay, api, "rest")
        by_mcp = callers.submit(Mcp(installation.url, api.key).call, "refund_order", refund("mcp"))
        by_socket = busy.send("call", capability="refund_order", params=refund("socket"))
        at_server.wait_for(3)

        for process in processes:
            process.terminate()
        # The service still holds every payment, so only the shutdown can have ended these waits.
        assert poll.result(30).outcome == run.result(30).outcome == (202, "running", None)
        assert close_code(idle) == 1012
        wait_until(lambda: busy.ask("watch", task_id="0" * 32).outcome[2] == "shutting_down", what="the refusal")
        assert busy.call("query_order", cast.ORDER).outcome == (503, "failed", "shutting_down")
        wait_until(lambda: not listening(installation.port), what="the port to close")
        assert installation.programs["server"].process.poll() is None

        at_server.release()
        answers = by_rest.result(30), by_mcp.result(30), busy.next(by_socket)
        assert [answer["status"] for answer in answers] == ["success"] * 3
        assert close_code(busy) == 1012
    # Nothing shows from outside that a worker has stopped taking calls.
    time.sleep(3)
    at_worker.release()

    assert [process.wait(30) for process in processes] == [0] * len(processes), installation.logs()
    assert paid_orders(service) == ["background", "mcp", "rest", "run-1", "socket"]
    statuses = sorted(status for (status,) in installation.rows("SELECT status FROM calls_call"))
    assert statuses == ["queued"] * 3 + ["success"] * 5
    assert installation.rows("SELECT name FROM calls_process") == []

    installation.start()
    assert [api.finished(reply)["status"] for reply in (queued, run.result())] == ["success"] * 2
    assert paid_orders(service) == ["background", "mcp", "queued", "rest", "run-1", "run-2", "socket"]
    assert "Traceback" not in installation.logs()


def test_sigterm_also_finishes_a_write_whose_caller_was_told_that_it_is_running(embedded, service):
    api, held = open_shop(embedded, service), hold_requests(service)
    server, slow = embedded.start_server(), {"name": "refund_order", "arguments": refund("slow")}
    assert Mcp(embedded.url, api.key).call("reach_write_tool", slow)["status"] == "running"
    held.wait_for()

    server.process.terminate()
    wait_until(lambda: not listening(embedded.port), what="the port to close")
    with pytest.raises(TimeoutExpired):
        server.process.wait(3)
    held.release()

    assert server.process.wait(30) == 0, embedded.logs()
    assert embedded.rows("SELECT status FROM calls_call") == [("success",)]
