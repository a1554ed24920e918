"""schemathesis finds no 5xx, and no reply that /v1/openapi.json does not describe.

REACH_TEST_EXAMPLES sets the requests a route, and adds the boundary cases. REACH_TEST_SEED chooses other requests.
"""

import os
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import schemathesis
from schemathesis.engine import events, from_schema

from tests.fuzz import world
from tests.fuzz.confinement import confined_call, confined_manifest
from tests.fuzz.steering import Steering
from tests.support import cast
from tests.support.api import Api
from tests.support.http_service import run_http_service
from tests.support.installation import CHECKOUT, Installation, new_store

DEEP = int(os.environ.get("REACH_TEST_EXAMPLES", 0))
SEED = int(os.environ.get("REACH_TEST_SEED", 1))
CHECKS = ["not_a_server_error", "status_code_conformance", "content_type_conformance"]
CHECKS += ["response_headers_conformance", "response_schema_conformance"]
PEOPLES_ROUTES = r"^/v1/(admin|approvals)|/resolution$|^/metrics$"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    with run_http_service() as shop, new_store(folder / "home") as store, Installation(store, folder) as gateway:
        ports = [server.port for server in (shop, gateway, store.postgres, store.redis) if server]
        gateway.variables["FENCE_PORTS"] = " ".join(map(str, ports))
        gateway.variables["PYTHONPATH"] = f"{Path(__file__).parent / 'fence'}{os.pathsep}{CHECKOUT}"
        keys = gateway.run("shell", "-v0", "-c", "from tests.fuzz.keys import print_keys; print_keys()").stdout.split()
        world.script(shop)
        gateway.start()
        assert "Fence is up" in gateway.logs()
        apis = dict(zip(("agent", "admin", "owner"), (Api(gateway.url, key) for key in keys), strict=True))
        applied = apis["admin"].post("/v1/admin/apply", world.manifest(shop.url))
        assert applied.http == 200, applied
        unknown = apis["agent"].call("pay_claim", {"claim": 1})
        assert unknown["status"] == "unknown", unknown
        yield SimpleNamespace(gateway=gateway, shop=shop, unknown=unknown, **apis)


def fuzz(site, api, examples, boundaries=False, **filters):
    """Counts the replies by operation and HTTP status."""
    phases = {"examples": True, "fuzzing": True, "coverage": boundaries, "stateful": False}
    config = schemathesis.Config.from_dict(
        {
            "seed": SEED,
            "headers": {"Authorization": f"Bearer {api.key}"},
            "continue-on-failure": True,
            "max-redirects": 0,
            "request-timeout": 60,
            "suppress-health-check": ["all"],
            "cache": {"enabled": False},
            "generation": {"mode": "all", "max-examples": examples, "no-shrink": True, "database": "none"},
            "phases": {name: {"enabled": enabled} for name, enabled in phases.items()},
            "checks": {"enabled": False, **{name: {"enabled": True} for name in CHECKS}},
        }
    )
    schema = schemathesis.openapi.from_url(f"{site.gateway.url}/v1/openapi.json", config=config).include(**filters)
    steering, replies = Steering(site, SEED), Counter()

    @schemathesis.hook
    def before_call(_context, case, _options):
        steering.steer(case)

    @schema.hook
    def after_call(_context, case, response):
        replies[case.operation.label, response.status_code] += 1
        steering.note(case, response.status_code)

    try:
        faults = dict(faults_in(from_schema(schema).execute()))
    finally:
        schemathesis.hooks.unregister(before_call)
    print(f"{replies.total()} requests:", sorted(Counter(status for _, status in replies.elements()).items()))
    assert not faults, "\n\n".join(f"{where}: {what}" for where, what in faults.items())
    logs = site.gateway.logs()
    assert "Traceback" not in logs and "Fence: stopped" not in logs, logs[-6000:]
    return replies


def faults_in(run):
    for event in run:
        if isinstance(event, events.FatalError):
            raise event.exception
        if isinstance(event, events.NonFatalError):
            yield event.label, event.info.format()
        elif isinstance(event, events.ScenarioFinished):
            for found in (check.failure_info for checks in event.recorder.checks.values() for check in checks):
                if found:
                    yield (event.label, found.failure.title), f"{found.failure}\n{found.code_sample[:1500]}"


def never_answered(replies, *statuses):
    return {operation for operation, _ in replies if not any(replies[operation, status] for status in statuses)}


def test_an_agents_routes(site):
    replies = fuzz(site, site.agent, DEEP or 20, bool(DEEP), path_regex=f"^(?!.*({PEOPLES_ROUTES}))")

    assert never_answered(replies, 200, 201, 202, 204) == set()
    assert replies["POST /v1/call", 202] and replies["POST /v1/plans", 202]
    assert {400, 404} <= {status for _, status in replies}


def test_an_owners_routes(site):
    replies = fuzz(site, site.owner, DEEP // 4 or 2, path_regex=PEOPLES_ROUTES)

    assert {200, 403} <= {status for _, status in replies}


def test_an_admins_routes(site):
    replies = fuzz(site, site.admin, DEEP or 10, bool(DEEP), path_regex=PEOPLES_ROUTES)

    assert never_answered(replies, 200, 202) == set()
    assert {400, 404} <= {status for _, status in replies}


def test_every_route_without_a_key(site):
    replies = fuzz(site, Api(site.gateway.url, "wrong"), DEEP // 20 or 1, path_regex=".")

    assert never_answered(replies, 401) == {"GET /healthz", "GET /readyz"}


def test_no_generated_address_survives():
    own, other = "http://127.0.0.1:1", "http://elsewhere.invalid"
    entry = cast.http_service("a", other, host=other, health_check={"path": other}, callback_urls=[other])

    for manifest in ({name: [entry] for name in (*world.spare_entries(own), "new")}, [{"services": entry}], entry):
        assert other not in str(confined_manifest(manifest, own))
    assert confined_call({"callback_url": other}, own)["callback_url"].startswith(f"{own}/")
