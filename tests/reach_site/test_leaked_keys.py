"""After a rotation, a copy of the store that was taken with the old master key can vouch for nothing."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.accounts import LOGIN, WebClient
from tests.support.api import Api
from tests.support.browser import PASSWORD
from tests.support.http_service import Answer
from tests.support.installation import Installation, master_key, new_store
from tests.support.payments import open_shop, paid_orders, pay

OPEN = "from reach_site.store import open_store; open_store()"
WRITE = f"{OPEN}; from tests.support.history import write; write(%s)"
SIGN_THEN_ROTATE = """
import subprocess, sys
from reach_site.store import open_store; open_store()
from django.db import transaction
from audit.history import entries
from audit.models import Entry
from tests.support.installation import CHECKOUT
entry = entries.prepare(Entry.Kind.CALL, agent="slow")
subprocess.run([sys.executable, CHECKOUT / "manage.py", "rotate-keys"], check=True)
with transaction.atomic():
    entries.insert(entry)
"""


def write_entries(installation, arguments):
    installation.run("shell", "--no-imports", "-c", WRITE % arguments)


def database_of(installation):
    return installation.folder / "home/reach.sqlite3"


def leak(installation):
    """A second installation, with a copy of the database and of the master key as they are now."""
    (home := installation.folder / "leak/home").mkdir(parents=True)
    shutil.copy(installation.folder / "home/master.key", home)
    with (
        closing(sqlite3.connect(database_of(installation))) as live,
        closing(sqlite3.connect(home / "reach.sqlite3")) as copy,
    ):
        live.backup(copy)
    with new_store(home, cluster=False) as store:
        return Installation(store, home.parent)


def change(installation, leaked, script):
    with closing(sqlite3.connect(database_of(installation))) as database:
        database.execute("ATTACH ? AS leaked", [str(database_of(leaked))])
        database.executescript(script)


def faults(installation, *options):
    return installation.run("audit", "verify", *options, check=False).stdout


def password_link(installation):
    return re.search(r"http://[^/]+(/\S+)", installation.run("user", "ada", "--role", "admin").stdout)[1]


def test_old_tokens_links_and_sessions_stop_working_and_new_ones_work(embedded, service):
    api = open_shop(embedded, service)
    embedded.start()
    token = Api(embedded.url, api.post("/v1/tokens", {})["token"])
    with WebClient(embedded.url) as browser:
        browser.submit(password_link(embedded), new_password1=PASSWORD, new_password2=PASSWORD)
        browser.submit(LOGIN, username="ada", password=PASSWORD)
        link, leaked = password_link(embedded), leak(embedded)
        assert (token.get("/v1/tools").http, browser.get(link).status_code) == (200, 200)
        assert browser.get("/admin/").url.path == "/admin/"

        embedded.run("rotate-keys")

        assert browser.get("/admin/").url.path == LOGIN
        assert [browser.get(each).status_code for each in (link, password_link(leaked))] == [410, 410]
        assert token.get("/v1/tools").outcome == (401, "denied", "unauthenticated")
        assert browser.get(password_link(embedded)).status_code == 200
        browser.submit(LOGIN, username="ada", password=PASSWORD)
        assert browser.get("/admin/").url.path == "/admin/"
    assert Api(embedded.url, api.post("/v1/tokens", {})["token"]).get("/v1/tools").http == 200


def test_request_ids_guards_erasures_checkpoints_and_search_hold_through_two_rotations(embedded, service):
    api, checkpoints = open_shop(embedded, service), embedded.folder / "checkpoints"
    embedded.start()
    paid = pay(api, "paid")
    pay(api, "erased", context={"user_id": "leaver"})
    embedded.run("audit", "erase", "leaver")
    service.on("POST", "/refunds", Answer(status=500))
    assert pay(api, "lost")["status"] == "unknown"

    for _ in range(2):
        with checkpoints.open("a") as file:
            file.write(embedded.run("audit", "checkpoint").stdout)
        embedded.run("rotate-keys")
        api.call("query_order", {"order_id": "paid"})

    assert pay(api, "paid")["task_id"] == paid["task_id"]
    assert pay(api, "erased")["error"]["code"] == "request_id_retired"
    assert api.call("refund_order", {"order_id": "lost", "amount": 25})["error"]["code"] == "duplicate_write"
    assert paid_orders(service) == ["erased", "lost", "paid"]
    assert "intact.\nCheckpoints that agree: 2." in faults(embedded, "--checkpoints", checkpoints)
    found = embedded.run("audit", "export", "--q", "paid", "--kind", "call").stdout.splitlines()
    assert [json.loads(line)["capability"] for line in found] == ["refund_order", "query_order", "query_order"]


class TestTheHistory:
    """The store has entries 1 to 4, and then the rotation's. The leaked copy shares only the first two."""

    @pytest.fixture(scope="class")
    @classmethod
    def stores(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("rotated")
        with new_store(folder / "home", cluster=False) as store, Installation(store, folder) as real:
            real.make_tables()
            write_entries(real, "2, user='ann'")
            leaked = leak(real)
            write_entries(real, "2")
            write_entries(leaked, "5, agent='nobody'")
            leaked.run("audit", "erase", "ann")
            real.run("rotate-keys")
            (folder / "checkpoints").write_text(real.run("audit", "checkpoint").stdout)
            assert "Entries 1 to 5 are intact." in faults(real)
            yield real, leaked, database_of(real).read_bytes()

    @pytest.fixture
    def real(self, stores):
        database_of(stores[0]).write_bytes(stores[2])
        return stores[0]

    @pytest.fixture
    def leaked(self, stores):
        return stores[1]

    @pytest.mark.parametrize(
        ("script", "fault"),
        [
            pytest.param(
                "REPLACE INTO audit_entry SELECT * FROM leaked.audit_entry WHERE id IN (3, 4)",
                "Entry 5 (id 5) was written after entries that have since been removed",
                id="old entries rewritten",
            ),
            pytest.param(
                "REPLACE INTO audit_entry SELECT * FROM leaked.audit_entry WHERE id = 1",
                "Entry 1 (id 1) was altered or forged",
                id="an erasure imitated",
            ),
            pytest.param(
                "INSERT INTO audit_entry SELECT * FROM leaked.audit_entry WHERE id = 6;"
                "UPDATE main.audit_entry SET position = NULL, link = '' WHERE id = 6",
                "Entry 6 (id 6) was altered or forged",
                id="a new entry",
            ),
            pytest.param(
                "REPLACE INTO audit_entry SELECT * FROM leaked.audit_entry;"
                "REPLACE INTO audit_chainhead SELECT * FROM leaked.audit_chainhead",
                "Entry 5 (id 5) was altered or forged",
                id="the whole chain",
            ),
        ],
    )
    def test_what_the_old_key_signs_is_a_fault(self, real, leaked, script, fault):
        change(real, leaked, script)

        assert fault in faults(real)

    def test_the_old_key_signs_no_later_checkpoint(self, real, leaked):
        (file := real.folder / "other").write_text(leaked.run("audit", "checkpoint").stdout)

        assert "is not a checkpoint signed by this installation" in faults(real, "--checkpoints", file)

    @pytest.mark.parametrize(
        "script",
        [
            "DELETE FROM main.audit_datakey WHERE id = (SELECT max(id) FROM main.audit_datakey)",
            "UPDATE main.audit_datakey SET last_position = 99 WHERE last_position IS NOT NULL",
            "DELETE FROM main.audit_datakey WHERE purpose = 'signing';"
            "INSERT INTO audit_datakey SELECT * FROM leaked.audit_datakey WHERE purpose = 'signing'",
        ],
    )
    def test_the_old_key_cannot_be_made_current_again(self, real, leaked, script):
        change(real, leaked, script)

        assert "from a backup" in real.refuses("audit", "verify")

    def test_a_store_that_was_put_back_whole_disagrees_with_a_later_checkpoint(self, real, leaked):
        database_of(real).write_bytes(database_of(leaked).read_bytes())
        keep = f"{OPEN}; from audit.history.checkpoints import keep_checkpoint; keep_checkpoint()"

        real.run("shell", "--no-imports", "-c", keep, REACH_CHECKPOINT_FILE=str(real.folder / "checkpoints"))

        assert real.rows("SELECT kind FROM audit_alert") == [("failed_verification",)]

    def test_a_rotation_blesses_no_damage(self, real, leaked):
        change(real, leaked, "DELETE FROM main.audit_entry WHERE id > 3; UPDATE main.audit_chainhead SET position = 3")

        real.run("rotate-keys")

        assert "intact" not in faults(real)


def test_an_entry_that_was_signed_just_before_a_rotation_is_authentic(installation):
    installation.apply({"agents": [{"name": "support"}]})
    if old := installation.variables.get("REACH_MASTER_KEYS"):
        installation.variables["REACH_MASTER_KEYS"] = f"{master_key()},{old}"

    installation.run("shell", "--no-imports", "-c", SIGN_THEN_ROTATE)

    assert "intact" in faults(installation)
    assert installation.rows("SELECT agent FROM audit_entry ORDER BY position DESC LIMIT 1") == [("slow",)]
