"""The commands as an operator runs them: on a fresh home, beside a running server, and wrongly."""

import re
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from reach_base import __version__
from reach_site.cli import COMMANDS
from tests.support import cast
from tests.support.api import Api
from tests.support.installation import CHECKOUT, REACH, outside_environment
from tests.support.payments import open_shop


def test_version_and_help_need_no_home(embedded):
    assert embedded.run("--version").stdout == f"reach {__version__}\n"
    assert re.findall(r"^  (\S+)", embedded.run("help").stdout, re.MULTILINE) == list(COMMANDS)
    assert "usage: reach rotate-keys" in embedded.run("help", "rotate-keys").stdout
    assert {"http", "sql"} <= set(embedded.run("adapters").stdout.split())
    assert "did you mean 'apply'?" in embedded.refuses("aply")
    assert not (embedded.folder / "home").exists()


def test_a_quick_command_loads_nothing_that_only_calls_and_pages_need(embedded):
    embedded.run("migrate")

    done = embedded.run("export", PYTHONPROFILEIMPORTTIME="1")

    loaded = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))
    assert "registry.manifests.kinds" in loaded
    assert loaded & {"celery", "redis", "psycopg", "uvicorn", "routing.calls.gate", "unfold.admin"} == set()


def test_the_manual_describes_every_command():
    manual = (CHECKOUT / "docs/commands.md").read_text()

    assert [name for name in COMMANDS if f"`reach {name}" not in manual] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["apply", "gone.yaml"], "reach: gone.yaml: cannot be read: No such file or directory\nNothing was changed."),
        (["key", "nobody"], "there is no agent named 'nobody'"),
        (["key", "--user", "nobody"], "There is no person named 'nobody'"),
        (["key", "\udcff"], "is not utf-8 text"),
        (["user", "ann", "--role", "king"], "invalid choice: 'king'"),
        (["user", "a b", "--role", "admin"], "username: Enter a valid username"),
        (["worker"], "This is for a cluster"),
        (["serve", "--workers", "2"], "The embedded store takes one process"),
        (["serve", "--port", "70000"], "Cannot listen on 127.0.0.1:70000"),
        (["serve", "--port", "0", "--watch", "gone"], "--watch needs a folder"),
    ],
)
def test_a_mistake_gets_a_plain_message(embedded, arguments, message):
    embedded.make_tables()

    assert message in embedded.refuses(*arguments)


def test_a_home_that_cannot_be_used_gets_a_plain_message(embedded):
    (embedded.folder / "reach.sqlite3").write_text("This is not a database, though it has the name of one.")

    assert "REACH_HOME cannot be used" in embedded.refuses("doctor", REACH_HOME="reach.sqlite3")
    assert "file is not a database" in embedded.refuses("doctor", REACH_HOME=".")
    assert not (embedded.folder / "master.key").exists()


def test_a_store_from_a_newer_version_is_left_alone(embedded):
    embedded.run("migrate")
    embedded.rows("INSERT INTO django_migrations (app, name, applied) VALUES ('audit', '9999_future', '2030-01-01')")

    assert "written by a newer Agent-Reach" in embedded.refuses("export")


def test_commands_that_race_on_a_fresh_home_set_it_up_once(embedded):
    with ThreadPoolExecutor() as shells:
        list(shells.map(lambda name: embedded.run("user", name, "--role", "owner"), ["ann", "ann", "bo", "cy"]))

    home = embedded.folder / "home"
    assert len((home / "master.key").read_text().split()) == 1
    assert len(embedded.rows("SELECT 1 FROM audit_datakey")) == 2
    assert len(embedded.rows("SELECT 1 FROM registry_person")) == 3
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (home, home / "master.key", home / "reach.sqlite3")]
    assert modes == [0o700, 0o600, 0o600]


def test_a_running_server_follows_apply_at_once(installation, service):
    installation.start()
    manifest = cast.shop_manifest(service.url)
    assert installation.apply(manifest).stdout.endswith("+ grant allow support * shop/*\n7 changes.\n")
    key = installation.run("key", "support").stdout
    assert re.fullmatch(r"reach_\w{40}\n", key)
    api = Api(installation.url, key.strip())
    assert api.call("refund_order", cast.REFUND)["status"] == "success"

    smaller = manifest | {"capabilities": [cast.query_order()]}
    preview = installation.apply(smaller, "--prune", "--dry-run").stdout
    assert preview == "- capability refund_order\n1 change.\nThis was a dry run, so nothing was changed.\n"
    assert installation.apply(smaller | {"grants": [cast.grant("nobody")]}, "--prune", check=False).returncode == 1
    assert api.tool_names() == ["query_order", "refund_order"]

    installation.apply(smaller, "--prune")
    assert api.call("refund_order", cast.REFUND).http == 404


def test_an_export_holds_no_secret_and_rebuilds_the_registry_in_a_fresh_home(embedded):
    key = {"name": "shop-key", "service": "shop", "type": "bearer", "secret_env": "SHOP_KEY"}
    team = {"name": "care", "description": "上海", "members": ["olga"]}
    manifest = cast.shop_manifest("http://127.0.0.1:9") | {"credentials": [key], "teams": [team]}
    embedded.apply(manifest, SHOP_KEY=cast.SHOP_SECRET)

    exported = embedded.run("export").stdout
    (embedded.folder / "export.yaml").write_text(exported)

    assert cast.SHOP_SECRET not in exported
    assert embedded.run("apply", "export.yaml", "--prune").stdout.endswith("No changes.\n")
    embedded.run("apply", "export.yaml", REACH_HOME="second", SHOP_KEY="another-secret")
    assert embedded.run("export", REACH_HOME="second").stdout == exported


def test_a_reader_that_leaves_early_causes_no_traceback(embedded):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*REACH, "export"], env=outside_environment() | embedded.variables, **pipes) as command:
        command.stdout.close()
        assert command.stderr.read() == b""


def test_user_adds_roles_and_links_to_the_running_server(installation):
    installation.start()
    installation.run("user", "ann", "--role", "auditor")

    roles, _, link = installation.run("user", "ann", "--role", "admin").stdout.splitlines()

    assert roles == "ann has the roles: admin, auditor."
    assert link.startswith(f"{installation.url}/")
    assert 'type="password"' in httpx.get(link, follow_redirects=True, trust_env=False).text
    assert installation.run("key", "--user", "ann").stdout.startswith("reach_")
    user = {"user_id": "emp-1", "person": "ann"}
    installation.apply({"agents": [{"name": "desk", "personal_keys": ["user:emp-1"]}], "end_users": [user]})
    personal = installation.run("key", "desk", "--user", "ann").stdout.strip()
    assert "personal key" in Api(installation.url, personal).post("/v1/tokens", {})["error"]["message"]


def test_doctor_fails_for_a_service_that_is_down_and_a_key_that_others_can_read(embedded, service):
    open_shop(embedded, service)
    embedded.start()
    healthy = embedded.run("doctor").stdout
    assert "ok      A server is running." in healthy and "ok      Service shop answers." in healthy

    service.stop()
    (embedded.folder / "home/master.key").chmod(0o644)
    done = embedded.run("doctor", check=False)

    assert (done.returncode, done.stderr) == (1, "reach: Problems found: 2.\n")
    assert "PROBLEM Service shop" in done.stdout and "chmod 600" in done.stdout
