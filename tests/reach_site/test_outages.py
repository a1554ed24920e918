"""One cluster loses its Redis in three ways, its database, and a worker that holds a lock."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
import redis

from tests.support import cast
from tests.support.http_service import Answer, run_http_service
from tests.support.installation import Installation, new_store
from tests.support.outages import history_of, open_full_shop, readiness
from tests.support.payments import hold_requests, paid_orders, pay
from tests.support.programs import wait_until

READY = 200, "ok", "ok", "ok"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outages")
    with (
        run_http_service() as service,
        new_store(folder / "home", cluster=True) as store,
        Installation(store, folder) as cluster,
    ):
        cluster.variables |= {"REACH_INLINE": "true", "REACH_LEASE_SECONDS": "5"}
        api, admin = open_full_shop(cluster, service)
        cluster.start_server()
        cluster.start_worker()
        yield cluster, service, api, admin


@pytest.fixture
def shop(running):
    _, service, api, _ = running
    wait_until(lambda: readiness(api) == READY)
    service.on("*", "*", Answer(json={"ok": True}))
    service.requests.clear()
    return running


@contextmanager
def killed(broker):
    broker.program.kill()
    try:
        yield
    finally:
        broker.start()


@contextmanager
def hanging(broker):
    broker.program.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        broker.program.process.send_signal(signal.SIGCONT)


@contextmanager
def out_of_memory(broker):
    with redis.Redis.from_url(broker.url) as client:
        client.config_set("maxmemory", 1)
        try:
            yield
        finally:
            client.config_set("maxmemory", 0)


every_outage = pytest.mark.parametrize("outage", [killed, hanging, out_of_memory])


@every_outage
def test_without_redis_waiting_callers_are_served_with_every_check(shop, outage):
    cluster, service, api, admin = shop
    name = outage.__name__
    limited = cast.query_order(name=f"limited_{name}", rate_limit={"capacity": 2, "refill_per_sec": 0.001})
    narrow = cast.http_service(name, service.url, limits={"running": 1, "waiting": 0})
    fragile = cast.query_order(name=name, retries=0, endpoint_config={"service": name, "path": "/fragile/{order_id}"})
    assert admin.post("/v1/admin/apply", {"services": [narrow], "capabilities": [limited, fragile]}).http == 200

    with outage(cluster.store.redis), ThreadPoolExecutor() as callers:
        assert readiness(api) == (200, "degraded", "ok", "down")
        paid = pay(api, name)
        assert pay(api, name)["task_id"] == paid["task_id"]
        assert [api.call(limited["name"], cast.ORDER).http for _ in range(3)] == [200, 200, 429]

        service.on("GET", "/orders/*", Answer(delay=0.1))
        budget = {"trace_id": name, "context": {"budget_ms": 50}}
        codes = [api.call("query_order", cast.ORDER, **budget).outcome[2] for _ in range(3)]
        assert (codes[0], codes[-1]) == ("timeout", "budget_exhausted")

        held = hold_requests(service)
        first = callers.submit(api.call, name, cast.ORDER)
        held.wait_for(1)
        assert api.call(name, cast.ORDER).outcome[2] == "service_busy"
        held.release()
        assert first.result()["status"] == "success"

        service.on("GET", "/fragile/*", Answer(status=503))
        assert [api.call(name, cast.ORDER).outcome[2] == "circuit_open" for _ in range(11)] == [False] * 10 + [True]

    assert (paid_orders(service), history_of(cluster, paid)) == ([name], [("call", "success")])


@every_outage
def test_without_redis_queued_work_waits_and_then_runs_once(shop, outage):
    cluster, service, api, admin = shop
    name = f"queued_{outage.__name__}"

    def order(kind):
        return {"order_id": f"{name}-{kind}", "amount": 25}

    schedule = {"name": name, "interval_sec": 5, "agent": "support", "capability": "refund_order"}
    schedule["params"] = order("scheduled")
    ticks = f"SELECT task_id FROM calls_call WHERE request_id LIKE 'schedule:{name}:%'"

    with outage(cluster.store.redis), ThreadPoolExecutor() as callers:
        assert admin.post("/v1/admin/apply", {"schedules": [schedule]}).http == 200
        background, cancelled = (api.call("refund_order", order(kind), background=True) for kind in ("later", "never"))
        run = api.call("refund_twice", order("run"), background=True)
        approved = api.call("approved_refund", order("approved"))
        assert admin.post(f"/v1/approvals/{approved['task_id']}/decision", {"approve": True}).http == 200
        poll = callers.submit(api.task, cancelled, wait=55)
        assert "PROBLEM Redis does not answer" in cluster.run("doctor", check=False).stdout
        api.cancel(cancelled)
        assert poll.result(30)["status"] == "cancelled"
        assert api.call("refund_order", order("later")).outcome[2] == "duplicate_write"

        ((tick,),) = wait_until(lambda: cluster.rows(ticks), what="the schedule's tick")
        # Its call stays, and it has no further tick while the test lasts.
        yearly = schedule | {"interval_sec": 366 * 24 * 3600}
        assert admin.post("/v1/admin/apply", {"schedules": [yearly]}).http == 200
        waiting = [background, run, approved, {"task_id": tick}]
        assert [api.task(reply).http for reply in waiting] == [202] * 4
        assert paid_orders(service) == []

    assert [api.task(reply, wait=55)["status"] for reply in waiting] == ["success"] * 4
    assert paid_orders(service) == [f"{name}-{kind}" for kind in ("approved", "later", "run-1", "run-2", "scheduled")]


def test_a_worker_outlives_reconnecting_to_a_redis_that_is_out_of_memory(shop):
    cluster, _, api, _ = shop
    worker = cluster.programs["worker"]
    assert api.finished(pay(api, "before", background=True))["status"] == "success"
    before = worker.output().count("OutOfMemoryError")

    with out_of_memory(cluster.store.redis), redis.Redis.from_url(cluster.store.redis.url) as client:
        client.client_kill_filter(_type="normal")
        worker.wait_for(lambda: worker.output().count("OutOfMemoryError") > before)

    assert api.finished(pay(api, "after", background=True))["status"] == "success"


def test_calls_do_not_each_wait_for_a_redis_that_hangs(shop):
    """Whoever waits for it gives up in the end, and leaves a connection behind for it to count."""
    cluster, service, api, _ = shop
    orders = sorted(f"hanging-{n}" for n in range(60))

    with redis.Redis.from_url(cluster.store.redis.url) as client:
        before = client.info()["total_connections_received"]
        with hanging(cluster.store.redis), ThreadPoolExecutor(30) as callers:
            replies = list(callers.map(lambda order: pay(api, order, background=True), orders))
        assert {api.finished(reply)["status"] for reply in replies} == {"success"}
        tries = client.info()["total_connections_received"] - before

    assert paid_orders(service) == orders
    assert tries < len(orders)


@pytest.mark.parametrize("outage", [killed, hanging])
def test_without_redis_a_worker_still_drains(shop, outage):
    cluster, service, api, _ = shop
    held, worker = hold_requests(service), cluster.programs["worker"].process
    payment = pay(api, f"drained_{outage.__name__}", background=True)
    held.wait_for(1)

    try:
        with outage(cluster.store.redis):
            wait_until(lambda: readiness(api)[-1] == "down")
            worker.terminate()
            with pytest.raises(subprocess.TimeoutExpired):
                worker.wait(3)
            held.release()
            assert worker.wait(60) == 0
    finally:
        cluster.programs["worker"].kill()
        cluster.start_worker()

    assert api.task(payment)["status"] == "success"


def test_an_answer_outlasts_a_database_that_is_down_for_longer_than_the_lease(shop):
    cluster, service, api, _ = shop
    held, worker = hold_requests(service), cluster.programs["worker"]
    payment = pay(api, "in-flight", background=True)
    held.wait_for(1)

    cluster.store.postgres.program.stop()
    try:
        held.release()
        with ThreadPoolExecutor() as callers:
            refused = callers.submit(pay, api, "refused")
            assert readiness(api) == (503, "unavailable", "down", "ok")
        assert refused.result().outcome == (503, "failed", "store_unavailable")
        # The pool starts afresh, where it would otherwise try ever more rarely.
        worker.wait_for(lambda: "reconnection attempt in pool" in worker.output())
        worker.wait_for(lambda: "is kept in memory" in worker.output(), 90)
    finally:
        cluster.store.postgres.start()

    wait_until(lambda: readiness(api) == READY)
    assert api.finished(payment)["status"] == "success"
    assert (paid_orders(service), history_of(cluster, payment)) == (["in-flight"], [("call", "success")])


def test_a_worker_that_freezes_while_it_holds_a_lock_stalls_nobody_for_long(shop):
    cluster, service, api, _ = shop
    held, worker = hold_requests(service), cluster.programs["worker"].process
    payment = pay(api, "locked", background=True)
    held.wait_for(1)
    blocked = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%calls_call%'"

    try:
        # The worker queues behind this lock, and is given it once it can no longer let go.
        with psycopg.connect(cluster.variables["DATABASE_URL"]) as other:
            other.execute("SELECT 1 FROM calls_call WHERE task_id = %s FOR UPDATE", [payment["task_id"]])
            held.release()
            wait_until(lambda: cluster.rows(blocked), what="the worker to ask for the lock")
            worker.send_signal(signal.SIGSTOP)
        assert api.task(payment, wait=55)["status"] == "unknown"
    finally:
        worker.send_signal(signal.SIGCONT)

    wait_until(lambda: len(history_of(cluster, payment)) == 2, what="the late outcome")
    assert history_of(cluster, payment) == [("call", "unknown"), ("late_outcome", "success")]
    assert paid_orders(service) == ["locked"]


SHOW_SETTINGS = """
from django.db import connection
from reach_site.tuning import limit_idle_transactions
limit_idle_transactions()
query = "SELECT current_setting('search_path'), current_setting('idle_in_transaction_session_timeout')"
print(*connection.cursor().execute(query).fetchone())
"""


@pytest.mark.parametrize(("own", "limit"), [("", "10s"), ("-c idle_in_transaction_session_timeout=7s", "7s")])
def test_the_limit_on_idle_transactions_leaves_the_operators_options_alone(running, own, limit):
    shown = running[0].run("shell", "-v0", "-c", SHOW_SETTINGS, PGOPTIONS=f"-c search_path=reach,public {own}")

    assert shown.stdout.split() == ["reach,public", limit]
