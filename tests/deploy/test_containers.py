"""The Dockerfile and compose.yaml, as far as they can be tested without a container engine."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from reach_site.server import DRAIN_SECONDS
from tests.deploy import image
from tests.deploy.stack import Stack, compose_config, new_secrets
from tests.support.api import Api
from tests.support.cast import ORDER, REFUND, SHOP_SECRET, query_order, refund_order, shop_key, shop_manifest
from tests.support.http_service import Answer, run_http_service
from tests.support.programs import listening, unprivileged_folder, wait_until

OURS = ("web", "worker", "beat")


@pytest.mark.parametrize("name", list(new_secrets()))
def test_no_secret_has_a_default(tmp_path, name):
    others = {other: value for other, value in new_secrets().items() if other != name}

    for variables in (others, others | {name: ""}):
        refused = compose_config(tmp_path, variables)
        assert refused.returncode != 0 and re.search(rf"{name} .*openssl rand", refused.stderr)


def test_nothing_runs_as_root_or_is_published_beyond_loopback(tmp_path):
    done = compose_config(tmp_path, new_secrets())
    services = json.loads(done.stdout)["services"]

    assert done.stderr == ""
    users = {name: service.get("user", "build" in service and image.last("USER")) for name, service in services.items()}
    assert users == dict.fromkeys(OURS, "10001:10001") | {"postgres": "postgres", "redis": "redis"}
    ports = [(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", ())]
    assert ports == [("web", "127.0.0.1")]
    assert all(service["read_only"] and service["cap_drop"] == ["ALL"] for service in services.values())
    for name in OURS:
        minutes, seconds = re.fullmatch(r"(\d+)m(\d+)s", services[name]["stop_grace_period"]).groups()
        assert 60 * int(minutes) + int(seconds) > DRAIN_SECONDS


def test_the_env_file_sets_the_workers_and_the_extras_and_keeps_a_quoted_secret(tmp_path):
    chosen = {"WORKERS": "3", "EXTRAS": "ldap", "SHOP_KEY": "'a$b #c'"}
    worker = json.loads(compose_config(tmp_path, new_secrets() | chosen).stdout)["services"]["worker"]

    assert (worker["deploy"]["replicas"], worker["build"]["args"]) == (3, {"EXTRAS": "ldap"})
    # Compose prints each dollar sign doubled, so that its output can be read again.
    assert worker["environment"]["SHOP_KEY"] == "a$$b #c"


@pytest.fixture
def stack():
    with unprivileged_folder() as folder:
        replayed = Stack(folder, REACH_ENCODER="none", SHOP_KEY=SHOP_SECRET)
        try:
            yield replayed
        finally:
            replayed.down()


def test_the_services_start_serve_drain_and_migrate(stack):
    def reach(*arguments, **options):
        done = stack.run("web", "reach", *arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    stack.up("postgres", "redis")
    assert not stack.is_healthy("web") and not stack.is_healthy("worker")
    stack.up(*OURS)

    with run_http_service() as shop, ThreadPoolExecutor() as threads:
        credential = {name: value for name, value in shop_key(secret_env="SHOP_KEY").items() if name != "secret"}
        tools = [query_order(), refund_order(timeout_ms=60_000)]
        manifest = json.dumps(shop_manifest(shop.url) | {"credentials": [credential], "capabilities": tools})
        assert stack.run("web", "sh", "-c", "cat > shop.json", input=manifest).returncode == 0
        reach("apply", "shop.json")
        agent = Api(stack.url, reach("key", "support").strip())
        assert agent.finished(agent.call("query_order", ORDER, background=True))["status"] == "success"
        assert shop.requests[-1].headers["X-API-Key"] == SHOP_SECRET
        assets = re.findall(r'href="(/static/[^"]+)"', agent.http.get("/admin/login/").text)
        assert assets and all(agent.http.get(asset).is_success for asset in assets)

        released = threading.Event()
        shop.on("POST", "/refunds", lambda _: Answer(json={"paid": released.wait(60)}))
        payment = threads.submit(agent.call, "refund_order", REFUND)
        wait_until(lambda: any(request.method == "POST" for request in shop.requests))
        for name in OURS:
            stack.programs[name].process.terminate()
        wait_until(lambda: not listening(agent.http.base_url.port), what="new connections to be refused")
        released.set()
        assert payment.result()["result"] == {"paid": True}

    for name in OURS:
        stack.programs[name].process.wait(60)
        assert "Traceback" not in stack.programs[name].output()
    assert not stack.is_healthy("worker")
    assert "up to date" in reach("migrate")
