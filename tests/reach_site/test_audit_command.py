"""`reach audit`, and the sealer in real processes."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.management import call_command

from tests.support.api import Api
from tests.support.cast import configure
from tests.support.history import tamper, write
from tests.support.installation import CHECKOUT, Installation, Store, master_key, new_store, outside_environment
from tests.support.programs import wait_until


@pytest.fixture
def embedded(tmp_path):
    with new_store(tmp_path / "home", cluster=False) as store, Installation(store, tmp_path) as installation:
        yield installation


def test_a_server_seals_counts_floods_and_leaves_a_checkpoint(embedded, tmp_path):
    embedded.variables["REACH_CHECKPOINT_FILE"] = str(tmp_path / "checkpoints")
    server, nobody = embedded.start_server(), Api(embedded.url, "wrong")

    assert {nobody.call("anything").http for _ in range(25)} == {401}
    wait_until(lambda: embedded.rows("SELECT count(position) FROM audit_entry") == [(10,)], what="sealing")
    server.stop()

    [(detail,)] = embedded.rows("SELECT detail FROM audit_entry WHERE kind = 'flood' AND position = 11")
    assert json.loads(detail)["count"] == 15
    embedded.run("rotate-keys")
    assert embedded.run("audit", "verify").stdout == "Entries 1 to 12 are intact.\nCheckpoints that agree: 1.\n"
    embedded.rows("DELETE FROM audit_entry")
    embedded.rows("DELETE FROM audit_chainhead")
    assert "ends was altered. Faults in all: 2." in embedded.refuses("audit", "verify")
    assert embedded.rows("SELECT severity FROM audit_alert") == [("critical",)]


def test_verify_names_every_fault(store, capsys):
    write(30)
    tamper("UPDATE audit_entry SET agent = 'other'")

    with pytest.raises(SystemExit, match="Faults in all: 30"):
        call_command("audit", "verify")

    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()] == [str(n) for n in range(1, 31)]


def test_the_commands_say_what_they_did_or_why_not(store, tmp_path, capsys):
    def audit(*arguments):
        call_command("audit", *arguments)
        return capsys.readouterr().out

    configure(end_users=[{"user_id": "u-1"}])
    (tmp_path / "kept").write_text(audit("checkpoint"))

    erased = audit("erase", "u-1")
    assert "Entries erased from: 1." in erased and "end user u-1" in erased
    assert "REACH_HISTORY_DAYS is not set" in audit("prune")
    assert "agree: 1" in audit("verify", "--checkpoints", tmp_path / "kept")
    with pytest.raises(SystemExit, match="cannot be read"):
        audit("verify", "--checkpoints", tmp_path / "absent")


def test_an_unknown_preset_stops_the_command(embedded):
    assert "REACH_REDACT must be" in embedded.refuses("audit", "verify", REACH_REDACT="phone")


def test_writers_sealers_and_pruning_on_postgresql_cause_no_false_alarm(postgres, tmp_path):
    variables = {"DATABASE_URL": postgres.url(postgres.create_database()), "REACH_MASTER_KEYS": master_key()}
    # Nothing here uses the broker.
    variables |= {"REDIS_URL": "redis://127.0.0.1:9/0", "DJANGO_SETTINGS_MODULE": "reach_site.settings"}
    command = [sys.executable, "-m", "tests.support.busy_history"]
    options = {"env": outside_environment() | variables, "cwd": CHECKOUT, "stderr": subprocess.PIPE, "text": True}

    with ThreadPoolExecutor() as threads:
        runs = list(threads.map(lambda _: subprocess.run(command, timeout=120, **options), range(2)))

    assert [(run.returncode, run.stderr) for run in runs] == [(0, "")] * 2

    cluster = Installation(Store(variables, postgres), tmp_path)
    assert cluster.rows("SELECT count(*) FROM audit_alert") == [(0,)]
    followed = cluster.rows("SELECT place, entry_id FROM followed ORDER BY turn")
    places, ids = [place for place, _ in followed], [entry_id for _, entry_id in followed]
    assert places == list(range(1, len(places) + 1)) and len(places) > 150
    assert ids != sorted(ids), "no entry committed out of order, so this proved nothing"
