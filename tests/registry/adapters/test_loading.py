"""Finding adapters, and living without one."""

import json
import subprocess
import sys
from html import escape

import pytest

from reach_base.problems import InvalidInput
from registry.adapters import adapter_class, adapter_names
from registry.adapters.http import HttpAdapter
from registry.snapshot import current_snapshot
from tests.support import cast, one_process, plugins
from tests.support.api import Api
from tests.support.http_service import Answer, run_http_service
from tests.support.installation import CHECKOUT, outside_environment

INSTALL = 'pip install ".[graphql]"'
DRIVERS = {"a2a", "fsspec", "graphql", "grpc", "kafka", "ldap", "paramiko", "playwright", "pymysql", "zeep"}
FORMS = [f"/admin/register/{page}/" for page in ("new/graphql", "services/hub/credential", "tools/version")]
PAGES = [
    *("/admin/", "/admin/register/", "/admin/register/new/http/", "/admin/import/"),
    *(f"/admin/registry/{kind}/{page}" for kind in ("service", "credential", "capability") for page in ("", "add/")),
]


class Fragile(HttpAdapter):
    name = "fragile"

    def __init__(self, config, limits):
        raise RuntimeError("no licence")


def in_one_process(installation, *steps):
    environment = outside_environment() | installation.variables | {"DJANGO_SETTINGS_MODULE": "reach_site.settings"}
    command = [sys.executable, "-m", one_process.__name__, *steps]
    done = subprocess.run(command, env=environment, cwd=CHECKOUT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_missing_extra_gives_the_install_command_and_breaks_nothing_else(installation, tmp_path):
    (without := tmp_path / "without").mkdir()
    (without / "graphql.py").write_text("raise ModuleNotFoundError(\"No module named 'graphql'\")")
    with run_http_service() as service:
        service.on("POST", "/graphql", Answer(json={"data": {"version": 7}}))
        manifest = cast.shop_manifest(service.url)
        manifest["services"] += [
            {"name": "hub", "adapter": "graphql", "config": {"base_url": f"{service.url}/graphql"}}
        ]
        manifest["credentials"] += [cast.shop_key(name="hub-key", service="hub")]
        manifest["capabilities"] += [{"name": "version", "endpoint_config": {"service": "hub", "query": "{version}"}}]
        manifest["grants"] += [cast.grant(resource="hub/*")]
        installation.apply(manifest)
        installation.variables["PYTHONPATH"] = str(without)
        apply = f"apply {installation.folder / 'manifest.json'}"
        seen = in_one_process(installation, *PAGES, *FORMS, apply, "doctor", "adapters", "key support")
        support = Api(installation.start().url, seen["key support"]["out"].strip())

        error = support.call("version")["error"]

        assert support.call("query_order", cast.ORDER)["status"] == "success"
        assert "/graphql" not in [request.path for request in service.requests]
    assert (error["code"], error["side_effect"], error["retryable"]) == ("adapter_unavailable", "none", False)
    assert all(INSTALL in text for text in (error["message"], seen[apply]["err"], seen["adapters"]["err"]))
    assert all(escape(INSTALL) in seen[form] for form in FORMS)
    assert seen["adapters"]["out"].split() == adapter_names()
    doctor = seen["doctor"]["out"]
    assert INSTALL in doctor and "Service shop answers" in doctor and "secret" not in doctor
    assert "Traceback" not in installation.logs()
    assert not DRIVERS.intersection(seen["modules"])
    assert "mcp_types" not in seen["modules"], "the SDK is loaded by the first request to /mcp"


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("absent_module:Adapter", "cannot be loaded from reach-plugin .ModuleNotFoundError: No module named 'absent_"),
        ("json:loads", "json:loads is not a subclass of Adapter"),
        (f"{__name__}:Fragile", "is not a subclass of Adapter with that name"),
    ],
)
def test_a_package_that_cannot_be_loaded_says_why(store, tmp_path, value, said):
    with plugins.installed(tmp_path, broken=value), pytest.raises(InvalidInput, match=said):
        cast.configure(services=[{"name": "x", "adapter": "broken", "config": {}}])


def test_a_package_cannot_replace_a_built_in_adapter(tmp_path, caplog):
    with plugins.installed(tmp_path, http=f"{__name__}:Fragile"):
        assert adapter_class("http") is HttpAdapter
    assert "the name http is taken" in caplog.text


def test_an_adapter_that_fails_to_start_or_is_removed_spares_the_other_services(shop, tmp_path):
    with plugins.installed(tmp_path, fragile=f"{__name__}:Fragile"):
        cast.configure(services=[cast.http_service("odd", shop.url, adapter="fragile")])
        services = current_snapshot().services

    assert "could not be set up (RuntimeError)" in services["odd"].adapter.unavailable
    assert not services["shop"].adapter.unavailable
    cast.configure(services=[cast.http_service("shop", shop.url, description="Still editable.")])
    with pytest.raises(InvalidInput, match="the fragile adapter is not installed"):
        cast.configure(capabilities=[{"name": "odd", "endpoint_config": {"service": "odd", "path": "/"}}])


def test_what_needs_a_missing_driver_can_be_switched_off_but_not_redirected(shop, tmp_path):
    service = cast.http_service("odd", shop.url, adapter="fragile")
    tool = {"name": "odd", "endpoint_config": {"service": "odd", "method": "GET", "path": "/"}}
    credential = cast.shop_key(name="odd-key", service="odd")
    with plugins.installed(tmp_path, fragile=f"{__name__}:Fragile"):
        cast.configure(services=[service], credentials=[credential], capabilities=[tool])
    del credential["secret"]

    outcome = cast.configure(
        services=[service | {"enabled": False}],
        credentials=[credential | {"access": "read"}],
        capabilities=[tool | {"state": "disabled"}],
    )

    service_now, credential_now, tool_now = (change.after for change in outcome.changes)
    assert (service_now["enabled"], credential_now["access"]) == (False, "read")
    assert (tool_now["state"], tool_now["action"]) == ("disabled", "read")
    for sections in (
        {"services": [service | {"config": {"base_url": f"{shop.url}/other"}}]},
        {"credentials": [credential | {"secret": "another"}]},
        {"capabilities": [tool | {"action": "write"}]},
    ):
        with pytest.raises(InvalidInput, match="adapter"):
            cast.configure(**sections)
