import threading

import pytest

from reach_base.problems import InvalidInput
from registry.snapshot import current_snapshot
from routing.calls.tasks import execute_calls
from routing.resilience import probes
from tests.support.cast import ORDER, SHOP_SECRET, configure, http_service, query_order, shop_key, shop_manifest
from tests.support.http_service import Answer, run_http_service
from tests.support.programs import wait_until

EVERY_SECOND = {"path": "/healthz", "interval_sec": 1}


def quality(api):
    return api.get("/v1/tools")["tools"][0]["quality"]


def test_probes_lower_a_score_without_any_call_and_raise_it_again(support, shop):
    configure(services=[http_service("shop", shop.url + "/api/", health_check=EVERY_SECOND)], credentials=[shop_key()])
    configure(capabilities=[query_order(cost=3)])
    shop.on("GET", "*", Answer(status=503), Answer(status=503), Answer(json={}))
    assert support.get("/v1/tools")["tools"][0]["cost"] == 3

    wait_until(lambda: quality(support) <= 80)
    wait_until(lambda: quality(support) > 80)

    sent = {(request.method, request.path, request.headers["X-API-Key"]) for request in shop.requests}
    assert sent == {("GET", "/api/healthz", SHOP_SECRET)}


def test_warming_up_opens_a_connection_that_the_first_call_uses_and_sends_nothing(shop, accepted):
    waiting = accepted("query_order", ORDER)

    probes.probe_service(current_snapshot().services["shop"], None, connect_only=True)

    (connection,) = wait_until(lambda: set(shop.open_connections))
    assert shop.requests == []
    execute_calls(waiting["task_id"])
    assert [request.connection for request in shop.requests] == [connection]


def test_a_server_warms_up_at_start(installation):
    with run_http_service() as service:
        installation.apply(shop_manifest(service.url))

        installation.start()

        assert (bool(wait_until(lambda: set(service.open_connections))), service.requests) == (True, [])


@pytest.mark.parametrize("path", ["healthz", "/{id}", "/../admin"])
def test_a_health_checks_path_is_checked_when_saved(shop, path):
    with pytest.raises(InvalidInput, match=r"health_check\.path"):
        configure(services=[http_service("shop", shop.url, health_check={"path": path})])


def test_with_more_due_than_threads_all_are_probed_and_the_longest_overdue_first(shop, monkeypatch):
    names = ["first", "second", "third"]
    checks = {name: {"path": f"/{name}", "interval_sec": 600} for name in names}
    configure(services=[http_service(name, shop.url, health_check=checks[name]) for name in names])
    services = current_snapshot().services
    monkeypatch.setattr(probes, "_due_at", {services[name].identity: -1 - at for at, name in enumerate(names)})
    monkeypatch.setattr(probes, "_threads", threading.Semaphore(1))
    monkeypatch.setattr(probes, "TICK_SECONDS", 30)

    probes.probe_due()

    wait_until(lambda: len(shop.requests) == 3)
    assert [request.path for request in shop.requests] == ["/third", "/second", "/first"]
