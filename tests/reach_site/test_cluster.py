"""What only a cluster can lose: its broker, one of its processes, beat."""

import base64
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import redis

from tests.support import cast
from tests.support.api import Api
from tests.support.certificates import Authority
from tests.support.http_service import run_http_service
from tests.support.installation import master_key
from tests.support.mcp import HANDSHAKE, Mcp
from tests.support.payments import hold_requests, open_shop, paid_orders, pay
from tests.support.programs import free_port
from tests.support.sockets import open_socket


def test_calls_outlive_redis_and_need_no_beat(cluster, service):
    cluster.variables["REACH_WORKER_THREADS"] = "1"
    api, broker = open_shop(cluster, service), cluster.store.redis
    cluster.start_server()
    lost = [pay(api, f"lost-{n}", background=True) for n in range(8)]
    messages = redis.Redis.from_url(broker.url).lrange("reach", 0, -1)
    arguments = [json.loads(base64.b64decode(json.loads(message)["body"]))[:2] for message in messages]
    # Calls that are queued together share a message.
    assert sorted(id_ for ids, _ in arguments for id_ in ids) == sorted(reply["task_id"] for reply in lost)
    assert all(keywords == {} for _, keywords in arguments)
    assert not any(word in message for message in messages for word in (b"lost-", b"refund_order", b"support"))
    held = hold_requests(service)
    cluster.start_worker()
    held.wait_for(1)

    broker.program.kill()
    held.release()
    during = pay(api, "during", background=True)
    assert during.outcome == (202, "queued", None)
    ready = api.get("/readyz")
    assert (ready.http, ready["broker"], api.get("/healthz").http) == (503, "down", 200)
    assert "Problems found: 1" in cluster.refuses("doctor")
    broker.start()

    assert [api.finished(reply)["status"] for reply in [*lost, during]] == ["success"] * 9
    assert paid_orders(service) == ["during", *(f"lost-{n}" for n in range(8))]
    assert pay(api, "after").outcome == (200, "success", None)


def test_web_processes_need_no_session_and_a_revocation_stops_the_next_request_in_each(cluster, service):
    cluster.variables["REACH_INLINE"] = "true"
    api = open_shop(cluster, service)
    server = cluster.start_server("--workers", 2)
    server.wait_for(lambda: len(cluster.rows("SELECT 1 FROM calls_process")) == 2)
    pids = [int(name.rpartition(":")[2]) for (name,) in cluster.rows("SELECT name FROM calls_process")]
    # The supervisor would replace a process that is stopped for some seconds, as on a loaded machine.
    server.process.send_signal(signal.SIGSTOP)

    def by_rest():
        return Api(cluster.url, api.key).call("query_order", cast.ORDER).outcome[:2]

    def handshake():
        hello = {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        return Mcp(cluster.url, api.key, HANDSHAKE).send("initialize", **hello)["result"]["protocolVersion"]

    def by_mcp():
        return Mcp(cluster.url, api.key, HANDSHAKE).call("query_order", cast.ORDER)["status"]

    def outcomes(requests=(by_rest, by_rest)):
        """One from each process: while the other is stopped, only it can accept a new connection."""
        for other, request in zip(pids, requests, strict=True):
            os.kill(other, signal.SIGSTOP)
            try:
                yield request()
            finally:
                os.kill(other, signal.SIGCONT)

    assert list(outcomes()) == [(200, "success")] * 2
    assert list(outcomes([handshake, by_mcp])) == [HANDSHAKE, "success"]
    with ExitStack() as stack:
        first, second = sockets = list(outcomes([lambda: stack.enter_context(open_socket(cluster.url, api.key))] * 2))
        # With no worker, a background call stays queued.
        refund = {"capability": "refund_order", "params": cast.REFUND, "request_id": "r-1", "async": True}
        made, repeated = (socket.ask("call", **refund) for socket in sockets)
        assert (made["status"], made["task_id"]) == ("queued", repeated["task_id"])
        second.ask("cancel", task_id=made["task_id"])
        assert first.finished(made)["status"] == second.finished(repeated)["status"] == "cancelled"

        subscribed = {socket: socket.subscribe("query_order", cast.ORDER, interval_sec=3600) for socket in sockets}
        assert [socket.next(id_)["status"] for socket, id_ in subscribed.items()] == ["success"] * 2
        cluster.apply({"grants": [cast.grant(effect="deny")]})
        assert list(outcomes()) == [(403, "denied")] * 2
        assert [socket.next(id_).outcome for socket, id_ in subscribed.items()] == [(403, "denied", "not_granted")] * 2
    assert len(service.requests) == 5

    server.process.send_signal(signal.SIGCONT)
    server.process.terminate()
    assert server.process.wait(30) == 0
    assert cluster.rows("SELECT name FROM calls_process") == []
    assert "Traceback" not in cluster.logs()


@pytest.mark.parametrize("inline", ["true", "false"])
def test_many_slow_calls_share_a_small_database_pool(cluster, service, inline):
    cluster.variables |= {"REACH_DATABASE_CONNECTIONS": "2", "REACH_INLINE": inline}
    api, held = open_shop(cluster, service), hold_requests(service)
    cluster.start()
    orders = sorted(f"A{n}" for n in range(80))

    with ThreadPoolExecutor(len(orders)) as callers:
        replies = callers.map(lambda order: pay(api, order), orders)
        try:
            held.wait_for(len(orders))
            assert api.get("/readyz").http == 200
        finally:
            held.release()

    assert {reply.outcome for reply in replies} == {(200, "success", None)}
    assert paid_orders(service) == orders


def test_processes_that_start_together_set_the_database_up_once(cluster):
    with ThreadPoolExecutor() as shells:
        list(shells.map(lambda name: cluster.run("user", name, "--role", "owner"), ["ann", "bo", "cy"]))

    assert sorted(cluster.rows("SELECT purpose FROM audit_datakey")) == [("encryption",), ("signing",)]
    assert len(cluster.rows("SELECT 1 FROM registry_person")) == 3
    assert not (cluster.folder / "home").exists()


def test_half_a_cluster_refuses_to_start(embedded):
    message = embedded.refuses("serve", "--port", embedded.port, REDIS_URL=f"redis://127.0.0.1:{free_port()}")

    assert "not set: DATABASE_URL, REACH_MASTER_KEYS" in message
    assert not (embedded.folder / "home").exists()


def test_an_unreachable_database_is_a_plain_message_without_the_password(embedded):
    message = embedded.refuses(
        *("serve", "--port", embedded.port),
        DATABASE_URL=f"postgresql://reach:hunter2-secret@127.0.0.1:{free_port()}/reach",
        REDIS_URL=f"redis://127.0.0.1:{free_port()}",
        REACH_MASTER_KEYS=master_key(),
    )

    assert "The database at DATABASE_URL cannot be used" in message
    assert "Connection refused" in message
    assert "hunter2" not in message


def test_the_queue_refuses_a_certificate_that_it_does_not_trust(cluster):
    with run_http_service(Authority().server_context()) as impostor:
        cluster.variables["REDIS_URL"] = f"rediss://127.0.0.1:{impostor.port}/0"
        worker = cluster.start_worker()
        worker.wait_for(lambda: "certificate verify failed" in worker.output(), 20)
