"""One shop's bad day: it is backed up with calls in every state, pays on, and is then restored, moved and upgraded."""

import base64
import gzip
import json
import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import psycopg
import pytest

from reach_base.encryption import MasterKey
from tests.support import cast
from tests.support.api import Api
from tests.support.approval_fixtures import Approver
from tests.support.databases import run_redis
from tests.support.flows import waited_for
from tests.support.holding import Held
from tests.support.http_service import Answer, run_http_service
from tests.support.installation import Installation, Store, new_store
from tests.support.next_version import install_next_version
from tests.support.payments import pay
from tests.support.programs import wait_until
from tests.support.stored_files import SCAN, download, upload

EXACT = {"order_id": "Zoë\t\\N \\x00 订单\n", "amount": Decimal("12345678901234567.10")}
UNFINISHED_WRITES = ("running", "queued", "retrying", "awaiting", "run", "step")
# As if the hosts' clocks were far behind.
TAKE_ALL_FOR_DEAD = """
CREATE FUNCTION long_ago() RETURNS trigger AS 'BEGIN NEW.seen_at = to_timestamp(0); RETURN NEW; END' LANGUAGE plpgsql;
CREATE TRIGGER long_ago BEFORE UPDATE ON calls_process FOR EACH ROW EXECUTE FUNCTION long_ago();
UPDATE calls_process SET seen_at = now();
"""


def embedded_in(folder, key_from=None):
    folder.mkdir(exist_ok=True)
    with new_store(folder / "home", cluster=False) as store:
        if key_from:
            (folder / "home").mkdir()
            shutil.copy(key_from / "master.key", folder / "home")
        return Installation(store, folder)


def writes(service, since=0):
    posts = (request for request in service.requests[since:] if request.method == "POST")
    return sorted(request.json()["order_id"] if request.path == "/refunds" else request.path for request in posts)


def calls_in_every_state(api, service):
    service.on("POST", "/refunds", lambda request: Answer(json=request.json()))
    service.on("POST", "/later", Answer(status=503))
    calls = {"paid": api.call("refund_order", EXACT, request_id="paid")}
    calls["retrying"] = api.call("later", background=True)
    wait_until(lambda: "/later" in writes(service))
    calls["awaiting"] = api.call("held", {"of": "agent"})
    calls["run"] = api.call("flow", background=True)
    api.reaches(calls["run"], "awaiting_approval")
    calls["step"] = waited_for(api.task(calls["run"]))
    service.on("POST", "/refunds", held := Held())
    calls["running"] = pay(api, "running", background=True)
    held.wait_for(1)
    calls["queued"] = pay(api, "queued", background=True)
    calls["read"] = api.call("query_order", cast.ORDER, background=True)
    return calls, held


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    folder = tmp_path_factory.mktemp("past")
    with run_http_service() as service, embedded_in(folder) as old:
        home, checkpoints, backup = folder / "home", folder / "checkpoints", folder / "reach.backup"
        old.make_tables()
        setup = old.run("shell", "-v0", "-c", "import tests.support.first_day", REACH_TEST_SHOP=service.url)
        keys = json.loads(setup.stdout)
        old.variables |= {"REACH_SERVICE_RUNNING": "1", "REACH_CHECKPOINT_FILE": str(checkpoints)}
        server, api, admin = old.start_server(), Api(old.url, keys["support"]), Approver(old.url, keys["admin"])
        file = upload(api)
        calls, held = calls_in_every_state(api, service)
        wait_until(lambda: old.rows("SELECT 1 FROM audit_posting"), what="the search index")

        said = old.run("backup", backup).stdout
        with (
            closing(sqlite3.connect(home / "reach.sqlite3")) as live,
            closing(sqlite3.connect(folder / "copy")) as copy,
        ):
            live.backup(copy)
        refusal = old.refuses("restore", backup)

        held.release()
        for name in ("awaiting", "step"):
            admin.decide(calls[name])
        assert {api.finished(calls[name])["status"] for name in ("queued", "awaiting", "run")} == {"success"}
        assert pay(api, "since")["status"] == "success"
        server.process.terminate()
        assert server.process.wait(60) == 0
        yield SimpleNamespace(**locals())


def test_a_backup_is_private_names_its_key_and_holds_no_secret(past):
    key = MasterKey.parse((past.home / "master.key").read_text().strip())
    text = gzip.decompress(past.backup.read_bytes()).decode()
    ((cookie,),) = past.old.rows("SELECT session_key FROM django_session")

    assert f"A restore needs master key {key.id}. It is in {past.home / 'master.key'}." in past.said
    assert stat.S_IMODE(past.backup.stat().st_mode) == 0o600
    secrets = (key.text(), key.material.hex(), cast.SHOP_SECRET, cookie, *past.keys.values())
    assert not [each for each in (*secrets, base64.b64encode(cast.SHOP_SECRET.encode()).decode()) if each in text]


def test_a_restore_refuses_a_running_server(past):
    assert f"Stop the server that is using {past.home} to restore" in past.refusal


def test_nothing_that_was_paid_since_a_backup_is_paid_again(past, tmp_path):
    with embedded_in(tmp_path, key_from=past.home) as new:
        said = new.run("restore", past.backup, REACH_CHECKPOINT_FILE=str(past.checkpoints)).stdout
        before, api = len(past.service.requests), Api(new.url, past.keys["support"])
        admin = Approver(new.url, past.keys["admin"])
        new.start_server()

        assert download(api, past.file).content == SCAN
        assert "Unfinished writes that are now unknown: 6." in said
        assert "knows of history that this store lacks" in said
        assert pay(api, "since").outcome == (503, "failed", "paused")
        assert admin.queue() == []
        assert admin.decide(past.calls["awaiting"]).http == 409
        assert api.finished(past.calls["read"])["status"] == "success"
        assert "retired: 1. Known already: 1" in new.run("retire", "support", "since", "paid").stdout
        new.run("resume", "--writes")

        for name in UNFINISHED_WRITES:
            error = api.task(past.calls[name])["error"]
            assert (name, error["code"], error["side_effect"]) == (name, "restored", "unknown")
        assert pay(api, "since").outcome == (409, "failed", "request_id_retired")
        assert pay(api, "queued")["status"] == "unknown"
        assert api.call("refund_order", {"order_id": "queued", "amount": 25})["error"]["code"] == "duplicate_write"
        assert api.call("refund_order", EXACT, request_id="paid")["result"] == EXACT
        # Neither the next step nor a compensation follows.
        assert admin.post(f"/v1/tasks/{past.calls['step']['task_id']}/resolution", {"applied": False}).http == 200
        assert pay(api, "new")["status"] == "success"
        assert new.rows("SELECT 1 FROM calls_call WHERE finished_at IS NULL") == []
        assert writes(past.service, before) == ["new"]
        assert past.service.requests[-1].headers["X-API-Key"] == cast.SHOP_SECRET

        assert new.rows("SELECT count(*) FROM audit_entry WHERE subject = 'restore'") == [(1,)]
        assert new.rows("SELECT number FROM accounts_generation") == [(1,)]
        assert new.rows("SELECT seq FROM sqlite_sequence WHERE name = 'registry_agent'") == [(3,)]
        assert "Traceback" not in new.logs()


def everything_in(installation, tables):
    """As the two drivers give it, with only their spellings evened out."""

    def plain(value):
        if isinstance(value, datetime):
            return str(value.astimezone(UTC).replace(tzinfo=None))
        return value.hex if isinstance(value, UUID) else json.dumps(value) if isinstance(value, list) else value

    return {
        table: {tuple(map(plain, row)) for row in installation.rows(f"SELECT {columns} FROM {table}")}
        for table, columns in tables.items()
    }


@pytest.fixture(scope="module")
def moved(past, postgres, tmp_path_factory):
    """From the copy, which is the store as a crash would have left it. `snapshot` is the cluster before it starts."""
    old = embedded_in(tmp_path_factory.mktemp("moved"), key_from=past.home)
    shutil.copy(past.folder / "copy", old.folder / "home" / "reach.sqlite3")
    with run_redis() as redis:
        keys = {"REDIS_URL": redis.url, "REACH_MASTER_KEYS": (past.home / "master.key").read_text()}

        def cluster_on(database):
            store = Store(old.variables | keys | {"DATABASE_URL": postgres.url(database)}, postgres, redis)
            return Installation(store, old.folder)

        with cluster_on(database := postgres.create_database()) as new:
            new.run("move")
            with postgres.connect() as connection:
                connection.execute(f"CREATE DATABASE {database}_snapshot TEMPLATE {database}")
            yield SimpleNamespace(old=old, new=new, snapshot=cluster_on(f"{database}_snapshot"), cluster_on=cluster_on)


def test_a_move_keeps_every_row_of_every_table_and_retires_the_old_store(moved):
    named = "SELECT m.name, group_concat('\"' || c.name || '\"') FROM sqlite_master m, pragma_table_info(m.name) c"
    own = "('sqlite_sequence', 'django_migrations', 'calls_process')"
    tables = dict(moved.old.rows(f"{named} WHERE m.type = 'table' AND m.name NOT IN {own} GROUP BY 1"))
    before, after = everything_in(moved.old, tables), everything_in(moved.snapshot, tables)

    (recorded,) = after["audit_entry"] - before["audit_entry"]
    after["audit_entry"].remove(recorded)
    assert "store" in recorded
    assert after == before
    assert all(before[name] for name in ("registry_heldupload", "accounts_authenticator", "django_session"))
    assert moved.snapshot.rows("SELECT pg_sequence_last_value('registry_agent_id_seq')") == [(3,)]
    assert "was moved to PostgreSQL" in moved.old.refuses("serve", "--port", moved.old.port)


def test_a_store_that_was_moved_is_used_again_only_as_a_restore(moved, postgres, tmp_path):
    again, back = moved.cluster_on(postgres.create_database()), embedded_in(tmp_path)
    shutil.copytree(moved.old.folder / "home", tmp_path / "home")

    assert "counts as a restore" in again.run("move").stdout
    back.run("restore", "--in-place")

    for store in (again, back):
        assert store.rows("SELECT scope FROM registry_pause") == [("writes",)]
        assert store.rows("SELECT 1 FROM calls_call WHERE is_write AND finished_at IS NULL") == []
    assert back.rows("SELECT 1 FROM django_migrations WHERE app = 'reach'") == []


def test_a_backup_that_a_migration_overtakes_is_refused_and_not_left_with_empty_tables(moved, postgres, tmp_path):
    cluster = moved.cluster_on(postgres.create_database())
    cluster.store.database().load(moved.snapshot.store.database().dump())
    blocked = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE 'LOCK TABLE%'"

    with ThreadPoolExecutor() as threads, psycopg.connect(cluster.variables["DATABASE_URL"]) as migration:
        migration.execute("ALTER TABLE calls_call ALTER attempts TYPE bigint")
        migration.execute("INSERT INTO django_migrations (app, name, applied) VALUES ('calls', 'next', now())")
        refusal = threads.submit(cluster.refuses, "backup", tmp_path / "backup")
        wait_until(lambda: cluster.rows(blocked), 60, "the backup to ask for its locks")

    assert "was upgraded as the backup began" in refusal.result()
    assert not (tmp_path / "backup").exists()


def test_a_database_put_back_with_other_tools_is_made_safe_in_place(moved, past, postgres):
    restored = moved.cluster_on(postgres.create_database())
    restored.store.database().load(moved.snapshot.store.database().dump())
    restored.rows("UPDATE schedules_schedule SET next_at = next_at - interval '1 year' RETURNING 1")

    said = restored.run("restore", "--in-place", "--revoke-keys").stdout

    unknown = {task_id for (task_id,) in restored.rows("SELECT task_id FROM calls_call WHERE status = 'unknown'")}
    assert unknown == {past.calls[name]["task_id"] for name in UNFINISHED_WRITES}
    assert restored.rows("SELECT scope FROM registry_pause") == [("writes",)]
    assert "really missed: yearly" in said
    assert restored.rows("SELECT next_at > now() FROM schedules_schedule") == [(True,)]
    assert restored.rows("SELECT status FROM schedules_run") == [("missed",)]
    assert restored.rows("SELECT 1 FROM registry_key WHERE revoked_at IS NULL") == []
    assert restored.rows("SELECT 1 FROM django_session") == []

    with restored:
        before, api = len(past.service.requests), Api(restored.url, restored.key("support"))
        restored.start_server()
        assert pay(api, "put back").outcome == (503, "failed", "paused")
        restored.run("resume", "--writes")
        assert [pay(api, order)["status"] for order in ("queued", "put back")] == ["unknown", "success"]
        assert writes(past.service, before) == ["put back"]


def test_a_moved_store_carries_on_and_is_backed_up_and_upgraded_as_a_cluster(moved, past, postgres, tmp_path):
    cluster, calls, before = moved.new, past.calls, len(past.service.requests)
    api, admin = Api(cluster.url, past.keys["support"]), Approver(cluster.url, past.keys["admin"])
    # Saves waiting for leases and lost messages to run out.
    cluster.rows("UPDATE calls_call SET due_at = now() WHERE due_at IS NOT NULL RETURNING 1")
    processes = [cluster.start_server().process, cluster.start_worker().process]
    for name in ("awaiting", "step"):
        admin.decide(calls[name])

    ended = {name: api.finished(calls[name])["status"] for name in ("running", "queued", "awaiting", "run")}
    assert ended == {"running": "unknown", "queued": "success", "awaiting": "success", "run": "success"}
    assert writes(past.service, before) == ["/held", "/held", "/ship", "queued"]
    assert past.service.requests[-1].headers["X-API-Key"] == cast.SHOP_SECRET
    assert api.task(calls["paid"])["result"] == EXACT
    assert download(api, past.file).content == SCAN
    assert calls["paid"]["task_id"] in admin.get("/v1/admin/history", q="订单").text

    later = install_next_version(tmp_path)
    backup = tmp_path / "cluster.backup"
    assert cluster.run("backup", backup, **later).stderr == ""
    assert "Stop the cluster and run `reach migrate`" in cluster.refuses("worker", **later)
    refusal = cluster.refuses("migrate", **later)
    assert all(f":{process.pid}" in refusal for process in processes)

    with psycopg.connect(cluster.variables["DATABASE_URL"]) as connection:
        connection.execute(TAKE_ALL_FOR_DEAD)
    cluster.run("migrate", **later)
    assert [process.wait(60) for process in processes] == [0, 0]
    assert cluster.logs().count("was migrated or restored while this process ran") == 2

    other = moved.cluster_on(postgres.create_database())
    other.run("restore", backup, **later)
    assert other.rows("SELECT colour FROM badges_badge") == cluster.rows("SELECT colour FROM badges_badge") != []
    assert other.rows("SELECT count(*) FROM calls_call") == cluster.rows("SELECT count(*) FROM calls_call")
    assert set(other.rows("SELECT * FROM files_chunk")) == set(cluster.rows("SELECT * FROM files_chunk"))
    assert "are intact" in other.run("audit", "verify", **later).stdout
